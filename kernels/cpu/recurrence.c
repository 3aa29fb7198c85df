/*
 * The gated delta net, in two rounds of tasks. The first runs each value head of each row. Heads
 * share histories and waiting inputs, so only the second round overwrites those.
 */
#include "kernels/cpu/recurrence.h"

#include <string.h>

#include "common/arithmetic.h"
#include "kernels/cpu/cpu.h"

enum {
    TASK_CHANNELS = 1024,
    RUN_SIZE = STRIP_COLUMNS * sizeof(float), /* This many bytes are contiguous in any page. */
};

typedef struct {
    const Cpu *cpu;
    const Recurrence *operands;
    LayerStates layer;
} Job;

static void head_task(void *context, size_t task, size_t thread)
{
    const Job *job = context;
    const Plan *plan = job->cpu->plan;
    const StateRow *row = &plan->state_rows[task / job->layer.value_heads];
    HeadRecurrence head = {
        .operands = job->operands,
        .layer = &job->layer,
        .row = row,
        .index = (uint32_t)(task % job->layer.value_heads),
        .norm = vector_for_row(job->operands->norm, &plan->tokens, row->first_token),
        .scratch = (HeadScratch *)cpu_scratch(job->cpu, thread),
    };

    /* What a state forgets decays into the subnormals, where it could stay for ever. */
    fenv_t usual = flush_subnormals();
    job->cpu->routines->recur(&head);
    fesetenv(&usual);
}

/* All histories are read before any is written, because one save may overwrite the source. */
static void save_histories(const LayerStates *layer, const StateRow *row, uint32_t channel)
{
    static const float zeros[STRIP_COLUMNS];
    float histories[COUNT_OF(row->saves)][MAX_CONV_WIDTH - 1][STRIP_COLUMNS];

    for (uint32_t save = 0; save < row->save_count; save++) {
        for (uint32_t token = 0; token < layer->history_length; token++) {
            const float *input = conv_input(layer, row, row->saves[save].after + token, channel);

            memcpy(histories[save][token], input != NULL ? input : zeros, RUN_SIZE);
        }
    }
    for (uint32_t save = 0; save < row->save_count; save++) {
        for (uint32_t token = 0; token < layer->history_length; token++) {
            memcpy(state_history(layer, row->saves[save].state, token, channel),
                   histories[save][token], RUN_SIZE);
        }
    }
}

static size_t channel_tasks(const LayerStates *layer)
{
    return divide_up(layer->channel_count, TASK_CHANNELS);
}

static void channels_task(void *context, size_t task, size_t thread)
{
    (void)thread;
    const Job *job = context;
    const LayerStates *layer = &job->layer;
    const StateRow *row = &job->cpu->plan->state_rows[task / channel_tasks(layer)];
    uint32_t first = (uint32_t)(task % channel_tasks(layer)) * TASK_CHANNELS;
    uint32_t end = (uint32_t)smaller(first + TASK_CHANNELS, layer->channel_count);
    uint32_t end_of_gates = end + (end == layer->channel_count ? 2 * layer->value_heads : 0);

    for (uint32_t channel = first; channel < end; channel += STRIP_COLUMNS) {
        save_histories(layer, row, channel);
    }
    for (uint32_t token = 0; row->stores_inputs && token < row->token_count; token++) {
        for (uint32_t channel = first; channel < end; channel += STRIP_COLUMNS) {
            memcpy(waiting_input(layer, row, token, channel), own_input(layer, row, token, channel),
                   RUN_SIZE);
        }
        for (uint32_t gate = end; gate < end_of_gates; gate++) {
            *waiting_input(layer, row, token, gate) = *own_input(layer, row, token, gate);
        }
    }
}

void cpu_recurrence(Backend *backend, const Recurrence *recurrence)
{
    const Cpu *cpu = cpu_of(backend);
    size_t rows = cpu->plan->state_row_count;
    Job job = {cpu, recurrence, layer_states(recurrence, cpu->plan->pages)};

    pool_run(cpu->pool, rows * job.layer.value_heads, head_task, &job);
    pool_run(cpu->pool, rows * channel_tasks(&job.layer), channels_task, &job);
}
