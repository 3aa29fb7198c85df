/*
 * Divides one batch's budget of prompt tokens.
 *
 * Each adapter that has prompts gets an equal part, and what one does not need goes to the others.
 * An adapter's own prompts are served in order, and so is a more urgent prompt before those after
 * it. With a budget of 256, prompts of 2,000 and 500 tokens for one adapter and of 20 for another
 * get 236, 0 and 20.
 */
#pragma once

#include "scheduler/stream.h"

typedef struct {
    const PagePool *pool;
    size_t budget;
    size_t spare_outputs; /* Beyond the one that every row may have. */

    STAILQ_HEAD(, Stream) prompts;
    size_t share_count;
    size_t wanted_tokens;
} Prefill;

void prefill_begin(Prefill *prefill, const PagePool *pool, size_t budget, size_t spare_outputs);

/* False if the prompts that were added would leave this one nothing. */
bool prefill_has_room(const Prefill *prefill, const Stream *stream);

/* For a stream in prefill. */
void prefill_add(Prefill *prefill, Stream *stream);

/* Whether a prompt that was added is about to compute the page that has this key. */
bool prefill_computes_page(const Prefill *prefill, const Digest *key);

/* Writes an entry for each prompt that gets tokens, and gives their number. */
size_t prefill_divide(Prefill *prefill, Work *work);
