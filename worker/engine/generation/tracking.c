#include "worker/engine/generation/tracking.h"

void answer_set_paused(Engine *engine, Answer *answer, bool is_paused)
{
    engine->paused_count = is_paused ? engine->paused_count + 1 : engine->paused_count - 1;
    answer->stream.is_paused = is_paused;
}

void answer_dequeue(Engine *engine, Answer *answer, Finish finish)
{
    if (answer->stream.is_paused) {
        grammar_workers_cancel(engine->grammar_workers, &answer->mask_job);
        answer_set_paused(engine, answer, false);
    }
    batcher_remove(&engine->batcher, &answer->stream);
    answer->usage.finish = finish;
    statistics_count_ending(&engine->statistics, &answer->usage);
}

void answer_set_undelivered(Engine *engine, Answer *answer, bool is_undelivered)
{
    if (is_undelivered && !answer->is_undelivered) {
        TAILQ_INSERT_TAIL(&engine->undelivered, answer, link);
    } else if (!is_undelivered && answer->is_undelivered) {
        TAILQ_REMOVE(&engine->undelivered, answer, link);
    }
    answer->is_undelivered = is_undelivered;
}

void answer_fail(Engine *engine, Answer *answer, Status status)
{
    answer->stream.failure = status;
    answer->delta.finish = FINISH_ERROR;
    if (answer->stream.state != STREAM_OUTSIDE) {
        answer_dequeue(engine, answer, FINISH_ERROR);
    }
    answer_set_undelivered(engine, answer, true);
}
