#include "tests/scheduler/jobs.h"

#include <stdio.h>

#include "scheduler/invariants.h"

Batcher batcher;
double now;
bool scores_prompts;

void open_batcher(bool has_cache, size_t rows, size_t adapter_budget)
{
    open_resources(has_cache, adapter_budget);
    batcher_init(&batcher, &resources, (BatchLimits){rows, BUDGET + 2, BUDGET, OUTPUTS});
}

Job *submit(const char *adapter, size_t prompt, size_t final_length, int32_t priority)
{
    Job *job = test_allocate(1, sizeof *job);

    for (size_t index = 0; index < prompt; index++) {
        job->prompt[index] = random_below(9) == 0;
    }
    job->stream.sequence.tokens = (Tokens){job->prompt, prompt};
    job->stream.page_keys = &job->page_keys;
    job->final_length = final_length;
    job->stream.early_outputs = scores_prompts ? prompt - 1 : 0;
    job->outputs_left = scores_prompts ? final_length : final_length - prompt + 1;
    job->stream.arrival = now;
    job->stream.priority = priority;
    sequence_set_adapter(&resources, &job->stream.sequence, version_of(adapter));
    batcher_add(&batcher, &job->stream);
    return job;
}

void cancel(Job *job)
{
    batcher_remove(&batcher, &job->stream);
    buffer_free(&job->page_keys);
}

static void do_work(Work work)
{
    Job *job = (Job *)work.stream;
    Sequence *sequence = &job->stream.sequence;

    EXPECT_OK(job->stream.failure);
    ck_assert(stream_is_running(&job->stream) && job->last_count == 0); /* It has one row. */
    ck_assert(sequence->adapter == NULL || sequence->adapter->content.weights != NULL);
    ck_assert(sequence_can_compute(&resources.pages, sequence, work.count));
    if (has_states(&resources.pages)) {
        sequence_begin_row(&resources, sequence, work.count, 0);
    }
    batcher_postprocess(&batcher, &job->stream, work.count);

    /* Each wanted position gives output once and in order, whatever was cached or preempted. */
    job->outputs_left -= work.output_count;
    ck_assert(work.output_count == 0 || sequence->length + job->outputs_left == job->final_length);

    job->last_count = work.count;
    job->is_finished = sequence->length == job->final_length;
    if (job->is_finished) {
        ck_assert_uint_eq(job->outputs_left, 0);
        cancel(job);
    } else if (sequence->length == tokens_count(&sequence->tokens)) {
        EXPECT_OK(id_list_push(&sequence->tokens.own, 0));
    }
}

bool run_batch(void)
{
    Work work[ROWS];
    size_t tokens = 0;
    size_t outputs = 0;
    size_t held_pages = 0;

    for (Stream *next = TAILQ_FIRST(&batcher.queue.streams); next != NULL;
         next = TAILQ_NEXT(next, link)) {
        ((Job *)next)->last_count = 0;
    }

    size_t rows = batcher_schedule(&batcher, now, work);
    for (size_t row = 0; row < rows; row++) {
        tokens += work[row].count;
        outputs += work[row].output_count;
        do_work(work[row]);
    }

    ck_assert(rows <= batcher.limits.rows && tokens <= batcher.limits.tokens);
    ck_assert(outputs <= OUTPUTS && batcher_is_sound(&batcher, &held_pages));
    ck_assert(live_bytes <= resources.adapters.memory.budget);
    now++;
    return finish_a_read(success()) || rows > 0;
}

void finish_all(void)
{
    while (batcher.queue.count > 0) {
        ck_assert(run_batch());
    }
    close_resources();
}

const char *name_of(size_t number)
{
    static char name[24];

    snprintf(name, sizeof name, "%zu", number);
    return name;
}
