/* One prompt's answer as it grows. */
#pragma once

#include "scheduler/batcher.h"
#include "worker/engine/generation/generation.h"
#include "worker/engine/generation/grammar_workers.h"
#include "worker/engine/generation/pooler.h"
#include "worker/engine/generation/shared_prompt.h"
#include "worker/engine/speculation/drafter.h"
#include "worker/forward/pass.h"
#include "worker/text/output/text_stream.h"

/* What the last pass gave an answer. It points into that pass's results. */
typedef struct {
    const Sampled *scores;
    size_t score_count;
    const Sampled *tokens; /* Several, if some of a draft were right. */
    size_t token_count;
    Finish finish;
} Delta;

typedef struct Answer {
    Stream stream; /* First, so that a pointer to the stream or to its sequence is also ours. */
    Prompt prompt; /* A copy, which saves each turn a cache miss. It has a seed if it samples. */
    const TokenBias *biases;
    size_t bias_count;
    Adjustments adjustments; /* They point to the prompt's until a generated token changes them. */
    bool owns_adjustments;
    size_t missed_passes; /* For lack of room for its adjustments, since its last. */
    Mask mask; /* While its stream is paused, this and the drafter are the grammar workers'. */

    Generation *generation;
    AnswerUsage usage;

    Delta delta;
    bool is_undelivered;
    TAILQ_ENTRY(Answer) link;

    /* Last, since most turns touch no more of these between passes than the drafter's counts. */
    Drafter drafter;
    TextStream text; /* Without a vocabulary it stays empty. */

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
    } mask_advance; /* Its arguments. */

    Digest adapter_digest;
} Answer;

/* The answer starts zeroed, and allocates nothing until it runs. `shared` must outlast it. */
void answer_start(Answer *answer, const Prompt *prompt, SharedPrompt *shared);

/* An upper bound on what it allocates while it runs, less what grows with its own tokens. */
size_t answer_running_size(const EngineInfo *info, const Prompt *prompt);

/* Both may be called again. The first frees what only an answer that goes on needs. */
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

/* For the pass that does this work of the answer's. */
void answer_describe_row(const Work *work, PassRow *row);

/* By the end of a pass an answer has left the processor's caches. Both accept NULL. */
void answer_prefetch(const Answer *answer);
void answer_prefetch_lists(const Answer *answer);

/* Advances the stream over a row and the right tokens of its draft, and writes `delta`. */
Status answer_accept(Answer *answer, Batcher *batcher, const EngineInfo *info, const PassRow *row);

/* Takes the place of answer_accept for a row that has reads. */
Status answer_accept_values(Answer *answer, Batcher *batcher, const Pass *pass, const PassRow *row);

/*
 * For an answer that has got tokens and goes on: makes its next mask and draft. If it has a
 * matcher, that is left for the grammar workers, as `mask_job`.
 */
Status answer_prepare_next(Answer *answer, const EngineInfo *info, DraftLimits limits);

/*
 * The delta is told in an output for each token, or in one if it has none. Call once for each, in
 * order. This does what need not hold up the next pass.
 */
Status answer_tell(Answer *answer, size_t index, Output *output);
