/* One prompt's answer as it grows. */
#pragma once

#include "scheduler/batcher.h"
#include "worker/engine/generation.h"
#include "worker/engine/masker.h"
#include "worker/forward/plan.h"
#include "worker/text/text_stream.h"

typedef struct Answer {
    Stream stream; /* First, so that a pointer to the stream or to its sequence is also ours. */
    Prompt prompt; /* A copy, which saves each turn a cache miss. It has a seed if it samples. */
    Buffer sorted_biases;
    const Buffer *biases; /* Its own, or those of an earlier answer to the same request. */
    Adjustments adjustments;
    size_t missed_passes; /* For lack of room for its adjustments, since its last. */
    Mask mask;            /* While its stream is paused, this is the masker's. */

    Generation *generation;
    AnswerUsage usage;

    Output news;
    bool is_undelivered;
    TAILQ_ENTRY(Answer) link;

    /* Last, since most turns do not touch them between passes. */
    TextStream text; /* Without a vocabulary it stays empty. */
    MaskJob mask_job;
    Digest adapter_digest;
} Answer;

/*
 * The answer starts zeroed. Free it whether or not this succeeds. `previous` is NULL, or an answer
 * that lasts as long as this one.
 */
Status answer_start(Answer *answer, const Prompt *prompt, const Answer *previous,
                    size_t vocab_size);
void answer_free(Answer *answer);

/* No fewer than its row will have. */
size_t answer_adjustment_count(const Answer *answer);

/* For the pass that does this work of the answer's. */
void answer_describe_row(const Work *work, PassRow *row);

/* By the end of a pass an answer has left the processor's caches. Both accept NULL. */
void answer_prefetch(const Answer *answer);
void answer_prefetch_lists(const Answer *answer);

/*
 * Takes the outputs of a row that its sequence has advanced over, and writes them in `news`. A
 * guided mask is left for the masker to advance, by `mask_job`.
 */
Status answer_accept(Answer *answer, const EngineInfo *info, const PassRow *row);

/* Call once before the news is delivered. It does what need not hold up the next pass. */
Status answer_complete_news(Answer *answer);
