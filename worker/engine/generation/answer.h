/* The state of one prompt's answer while it is generated. */
#pragma once

#include "scheduler/batcher.h"
#include "worker/engine/generation/generation.h"
#include "worker/engine/generation/grammar_workers.h"
#include "worker/engine/generation/pooler.h"
#include "worker/engine/generation/shared_prompt.h"
#include "worker/engine/speculation/drafter.h"
#include "worker/forward/pass.h"
#include "worker/text/output/text_stream.h"

/* What the last pass added to an answer. The pointers are into that pass's results. */
typedef struct {
    const Sampled *scores;
    size_t score_count;
    const Sampled *tokens; /* There are several if some drafted tokens were right. */
    size_t token_count;
    RoutedExperts experts;
    Finish finish;
} Delta;

typedef struct Answer {
    /* This is first, so that a pointer to the stream or its sequence is one to the Answer too. */
    Stream stream;

    /* A copy, which saves a cache miss in each pass. If it samples, it always has a seed. */
    Prompt prompt;

    const TokenBias *biases;
    size_t bias_count;

    /* These are the shared prompt's, until a generated token changes them. */
    Adjustments adjustments;

    bool owns_adjustments;
    size_t missed_passes; /* The consecutive passes that had no room for its adjustments. */

    /* While the stream is paused, only the grammar workers may use the mask and the drafter. */
    Mask mask;

    Generation *generation;
    AnswerUsage usage;

    Delta delta;
    bool is_undelivered;
    TAILQ_ENTRY(Answer) link;

    /* These are last, because most passes touch nothing here but the drafter's counts. */
    Drafter drafter;
    TextStream text; /* This stays empty if the prompt has no vocabulary. */

    /* With stop strings, the text of the delta's tokens is made early, and waits here. */
    Buffer delta_text;
    size_t text_ends[MAX_DRAFT + 1];

    /* A prompt that asks for values pools them, and the result waits in `values` for delivery. */
    Pooler pooler;
    Buffer values;

    MaskJob mask_job;
    struct {
        uint32_t token;
        size_t count;
        size_t length;
    } mask_advance; /* The arguments with which `mask_job` calls mask_advance. */

    Digest adapter_digest;
} Answer;

/* `answer` must be zeroed, and allocates nothing until it runs. `shared` must outlast it. */
void answer_start(Answer *answer, const Prompt *prompt, SharedPrompt *shared);

/* An upper bound on the bytes that a running answer allocates, not counting generated tokens. */
size_t answer_running_size(const EngineInfo *info, const Prompt *prompt);

/* The first frees what a finished answer no longer needs. Both may be called more than once. */
void answer_free_running_state(Answer *answer);
void answer_free(Answer *answer);

static inline bool answer_is_constrained(const Answer *answer)
{
    return answer->prompt.constraint != NULL;
}

static inline Answer *answer_of_job(MaskJob *job)
{
    return (Answer *)((char *)job - offsetof(Answer, mask_job));
}

/* An upper bound on the logit adjustments of this answer's row. */
size_t answer_adjustment_count(const Answer *answer);

/* Fills in the row of a pass that computes `work`, whose stream is an answer's. */
void answer_describe_row(const Work *work, PassRow *row);

/* These fetch an answer back into the processor's caches after a pass. Both accept NULL. */
void answer_prefetch(const Answer *answer);
void answer_prefetch_lists(const Answer *answer);

/* Advances the stream over a row and the drafted tokens that were right, and writes `delta`. */
Status answer_accept(Answer *answer, Batcher *batcher, const EngineInfo *info, const PassRow *row);

/* Takes the place of answer_accept for a row that has reads. */
Status answer_accept_values(Answer *answer, Batcher *batcher, const Pass *pass, const PassRow *row);

/*
 * Adds to `delta` the experts of the tokens that answer_accept has kept. `position` is that of the
 * row's first token.
 */
void answer_accept_experts(Answer *answer, RoutedExperts of_row, size_t position);

/*
 * Makes the next mask and draft of an answer that has got tokens and is not finished. If the answer
 * has a matcher, this only sets up `mask_job`, for the grammar workers to run.
 */
Status answer_prepare_next(Answer *answer, const EngineInfo *info, DraftLimits limits);

/*
 * Fills in output `index` of the delta, which has an output for each token, or one if it has no
 * token. Call it once for each, in order. It does the work that need not delay the next pass.
 */
Status answer_tell(Answer *answer, size_t index, Output *output);
