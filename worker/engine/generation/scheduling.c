/* Turns the batcher's next batch into the rows of a pass. */
#include <stdlib.h>

#include "common/system.h"
#include "scheduler/tree.h"
#include "worker/engine/generation/tracking.h"
#include "worker/engine/speculation/speculation.h"

/* Rows with few adjustments come first. The others rank by their count over their waiting time. */
static size_t rank_of(const Work *work)
{
    const Answer *answer = (const Answer *)work->stream;
    size_t count = answer_adjustment_count(answer);

    return count <= ADJUSTMENTS_PER_ROW ? 0 : 1 + count / (1 + answer->missed_passes);
}

static int compare_ranks(const void *first, const void *second)
{
    return compare_ids(rank_of(first), rank_of(second));
}

static void sort_if_crowded(Engine *engine, size_t work_count)
{
    size_t adjustments = 0;

    for (size_t index = 0; index < work_count; index++) {
        adjustments += answer_adjustment_count((const Answer *)engine->work[index].stream);
    }
    if (adjustments > engine->info.limits.adjustments) {
        qsort(engine->work, work_count, sizeof *engine->work, compare_ranks);
    }
}

static void take_masks(Engine *engine)
{
    grammar_workers_wait_briefly(engine->grammar_workers, engine->pass.seconds);

    for (MaskJob *job = NULL; (job = grammar_workers_take(engine->grammar_workers)) != NULL;) {
        Answer *answer = answer_of_job(job);

        answer_set_paused(engine, answer, false);
        if (failed(job->status)) {
            answer_fail(engine, answer, job->status);
        }
    }
}

bool generation_schedule(Engine *engine)
{
    if (engine->paused_count > 0) {
        take_masks(engine);
    }

    size_t work_count = batcher_schedule(&engine->batcher, system_seconds(), engine->work);

    sort_if_crowded(engine, work_count);
    pass_begin(&engine->pass);

    for (size_t index = 0; index < work_count; index++) {
        const Work *work = &engine->work[index];
        Answer *answer = (Answer *)work->stream;

        if (work->count == 0) {
            answer_fail(engine, answer, work->stream->failure);
            continue;
        }

        /* A row whose adjustments do not fit keeps its place in line, for a later pass. */
        PassRow *row = pass_next_row(&engine->pass);

        answer_describe_row(work, row);
        row->tag = index;
        answer->missed_passes = pass_add_row(&engine->pass) ? 0 : answer->missed_passes + 1;
    }
    speculation_add_drafts(engine);
    return engine_schedule_pass(engine);
}
