/*
 * Chunked prefill: divides one batch's budget of prompt tokens between the prompts.
 *
 * Each adapter that has prompts gets an equal part, and what one does not need goes to the others.
 * An adapter's own prompts are served in order. A prompt also gets all that it wants before any
 * later prompt that is less urgent. With a budget of 256, prompts of 2,000 and 500 tokens for one
 * adapter and of 20 for another get 236, 0 and 20.
 */
#pragma once

#include "scheduler/stream.h"

typedef struct {
    const PagePool *pool;
    size_t budget;
    size_t spare_outputs; /* The outputs that are left, beyond the one that each row may have. */

    STAILQ_HEAD(, Stream) prompts;
    size_t share_count;
    size_t wanted_tokens;
} Prefill;

void prefill_begin(Prefill *prefill, const PagePool *pool, size_t budget, size_t spare_outputs);

/* Returns false if the prompts that were added would leave this stream no tokens. */
bool prefill_has_room(const Prefill *prefill, const Stream *stream);

/* Adds a stream, which must be in STREAM_PREFILL, to those that share the budget. */
void prefill_add(Prefill *prefill, Stream *stream);

/* Whether a prompt that was added is about to compute the page that has this key. */
bool prefill_computes_page(const Prefill *prefill, const Digest *key);

/* Fills `work` with an entry for each prompt that gets tokens, and returns their number. */
size_t prefill_divide(Prefill *prefill, Work *work);
