/* Gives each answer its results from a collected pass, and counts them. */
#include "worker/engine/generation/tracking.h"
#include "worker/engine/speculation/speculation.h"

#define PREFETCH_DISTANCE ((size_t)3) /* This is a number of rows. */

/* Counts a delta that has a token, or that ends a prompt which asked for none. */
static void count_delta(Statistics *statistics, Answer *answer, double now)
{
    AnswerUsage *usage = &answer->usage;
    double seconds = now - answer->stream.arrival;

    if (usage->prompt_tokens == 0) {
        usage->prompt_tokens = answer->prompt.token_count;
        usage->cached_tokens = answer->stream.cached_tokens;
        usage->first_token_seconds = seconds;
        statistics_count_first_token(statistics, usage);
    } else {
        histogram_add(&statistics->next_token, seconds - usage->last_token_seconds);
    }

    /* The tokens of one pass arrive together. */
    for (size_t index = 1; index < answer->delta.token_count; index++) {
        histogram_add(&statistics->next_token, 0);
    }
    statistics->sampled_tokens += answer->delta.token_count;
    usage->generated_tokens += answer->delta.token_count;
    usage->last_token_seconds = seconds;
}

static void count_draft(Statistics *statistics, const PassRow *row, const Delta *delta)
{
    statistics->drafts++;
    statistics->draft_tokens += row->draft_count;
    statistics->accepted_draft_tokens += delta->token_count - 1;
}

static Status settle_row(Engine *engine, Answer *answer, const PassRow *row, DraftLimits limits)
{
    const Delta *delta = &answer->delta;
    size_t position = answer->stream.sequence.length;

    TRY(pass_row_status(&engine->pass, row));
    if (answer->usage.queue_seconds == 0) {
        answer->usage.queue_seconds = engine->pass.launch_time - answer->stream.arrival;
    }

    TRY(row->read_count > 0 ? answer_accept_values(answer, &engine->batcher, &engine->pass, row)
                            : answer_accept(answer, &engine->batcher, &engine->info, row));
    if (row->wants_experts) {
        answer_accept_experts(answer, pass_row_experts(&engine->pass, row), position);
    }
    if (row->output_count == 0 && delta->experts.token_count == 0 && delta->finish == FINISH_NONE) {
        return success();
    }
    if (row->draft_count > 0) {
        count_draft(&engine->statistics, row, delta);
    }
    if (delta->token_count > 0 || delta->finish != FINISH_NONE) {
        count_delta(&engine->statistics, answer, engine->pass.launch_time + engine->pass.seconds);
    }

    if (delta->finish != FINISH_NONE) {
        answer_dequeue(engine, answer, delta->finish);
    } else if (delta->token_count > 0) {
        TRY(answer_prepare_next(answer, &engine->info, limits));
        if (answer_is_constrained(answer)) {
            answer_set_paused(engine, answer, true);
            grammar_workers_submit(engine->grammar_workers, &answer->mask_job);
        }
    }
    answer_set_undelivered(engine, answer, true);
    return success();
}

/* This takes two steps, because the addresses of an answer's lists are in the answer. */
static void prefetch_ahead(const Pass *pass, size_t index)
{
    if (index + 2 * PREFETCH_DISTANCE < pass->row_count) {
        answer_prefetch((const Answer *)pass->rows[index + 2 * PREFETCH_DISTANCE].sequence);
    }
    if (index + PREFETCH_DISTANCE < pass->row_count) {
        const PassRow *row = &pass->rows[index + PREFETCH_DISTANCE];

        __builtin_prefetch(row->outputs);
        answer_prefetch_lists((const Answer *)row->sequence);
    }
}

void generation_settle(Engine *engine)
{
    const Pass *pass = &engine->pass;
    DraftLimits limits = speculation_limits(engine);

    engine_release_pass(engine);
    for (size_t index = 0; index < pass->row_count; index++) {
        const PassRow *row = &pass->rows[index];
        Answer *answer = (Answer *)row->sequence; /* It is NULL if it has ended since the launch. */
        if (answer == NULL) {
            continue;
        }

        prefetch_ahead(pass, index);
        Status status = settle_row(engine, answer, row, limits);
        if (failed(status)) {
            answer_fail(engine, answer, status);
        }
    }
    if (engine->paused_count > 0) {
        grammar_workers_dispatch(engine->grammar_workers);
    }
}
