/* Gives the tasks of one Linear, or of several together, to the threads. */
#include "kernels/cpu/linear.h"

typedef struct {
    const Cpu *cpu;
    const JoinedLinear *linears;
    size_t count;
    size_t task_counts[STAGE_COUNT];
    Blocks next_blocks; /* The blocks of the Linear that runs after all of these. */
} Job;

/* Returns the projection that has a task, and turns `task` into its number there. */
static const Projection *find_task(const Job *job, Stage stage, size_t *task)
{
    size_t low = 0;

    for (size_t high = job->count; high - low > 1;) {
        size_t middle = (low + high) / 2;

        if (job->linears[middle].first_tasks[stage] <= *task) {
            low = middle;
        } else {
            high = middle;
        }
    }
    *task -= job->linears[low].first_tasks[stage];
    return &job->linears[low].projection;
}

static void rows_task(void *context, size_t task, size_t thread)
{
    (void)thread;
    const Projection *projection = find_task(context, STAGE_ROWS, &task);

    projection_prepare_rows(projection, task);
}

/* At the end of its share, a thread goes on with the next Linear. */
static Panels panels_after(const Job *job, size_t task, size_t thread)
{
    const Pool *pool = job->cpu->pool;
    const Blocks *blocks = &job->next_blocks;
    size_t next = task + 1;

    if (next == pool_share_start(pool, job->task_counts[STAGE_BLOCKS], thread + 1)) {
        next = pool_share_start(pool, blocks->count, thread);
    } else {
        blocks = &find_task(job, STAGE_BLOCKS, &next)->blocks;
    }
    return next < blocks->count ? block_at(blocks, next).panels : (Panels){0};
}

static void block_task(void *context, size_t task, size_t thread)
{
    Panels next = panels_after(context, task, thread);
    const Projection *projection = find_task(context, STAGE_BLOCKS, &task);

    projection_compute_block(projection, task, thread, next);
}

static void token_rows_task(void *context, size_t row, size_t thread)
{
    projection_replace_token_rows(context, row, thread);
}

static Blocks blocks_of_next(const Linear *linear, size_t threads)
{
    /* In a forward pass, only a gate and its up come as two parts. */
    size_t part_count = linear->next_count == 2 ? 1 : linear->next_count;

    return blocks_cut(linear->next_parts, part_count, linear->batch->count, threads);
}

void cpu_linears(const Cpu *cpu, JoinedLinear *linears, size_t count)
{
    if (count == 0) {
        return;
    }

    Job job = {cpu, linears, count,
               .next_blocks = blocks_of_next(&linears[count - 1].linear, cpu->thread_count)};
    size_t threads_each = divide_up(cpu->thread_count, count);
    size_t rows = 0;

    for (JoinedLinear *joined = linears; joined < linears + count; joined++) {
        projection_start(&joined->projection, cpu, &joined->linear, threads_each, rows);
        rows += joined->linear.batch->count;

        joined->first_tasks[STAGE_ROWS] = job.task_counts[STAGE_ROWS];
        joined->first_tasks[STAGE_BLOCKS] = job.task_counts[STAGE_BLOCKS];
        job.task_counts[STAGE_ROWS] += joined->projection.rows_task_count;
        job.task_counts[STAGE_BLOCKS] += joined->projection.blocks.count;
    }

    if (job.task_counts[STAGE_ROWS] > 0) {
        pool_run(cpu->pool, job.task_counts[STAGE_ROWS], rows_task, &job);
    }
    pool_run(cpu->pool, job.task_counts[STAGE_BLOCKS], block_task, &job);
}

void cpu_linear(Backend *backend, const Linear *linear)
{
    const Cpu *cpu = cpu_of(backend);
    JoinedLinear alone = {*linear};

    cpu_linears(cpu, &alone, 1);
    if (alone.projection.has_token_rows) {
        pool_run(cpu->pool, linear->batch->count, token_rows_task, &alone.projection);
    }
    if (linear->gated != NULL && !alone.projection.pairs_parts) {
        cpu_gate_halves(cpu, linear);
    }
}
