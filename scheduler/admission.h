/* For batcher.c: gives a stream the adapter and the pages that it needs for a row in one batch. */
#pragma once

#include "scheduler/batcher.h"
#include "scheduler/prefill.h"

/* The making of one batch. Shared pages and adapters count once for each stream. */
typedef struct {
    Batcher *batcher;
    Walk walk;
    Prefill prefill;
    Work *work;
    size_t work_count;
    size_t decoding; /* Streams that were in decode when it began. */

    size_t
        used_rows; /* Rows that are taken, or kept for streams that are paused or about to start. */
    size_t deferred_prompts; /* Those that the budget of tokens had no room for. */

    /* Held by the streams that it has seen, and by those that it has not. */
    size_t pages_ahead;
    size_t pages_behind;
    size_t adapter_bytes; /* Held by any stream. */

    /* A stream ahead is waiting for it, so later ones must take no more. */
    bool pages_are_awaited;
    bool memory_is_awaited;
    size_t blocked_streams; /* The waiting streams of the shares that may take no pages. */
    bool has_no_victims;    /* A stream that fits its share found too few, as later ones would. */
} Turn;

/* The adapter memory that the stream keeps from being evicted. */
static inline size_t stream_adapter_bytes(const Stream *stream)
{
    const AdapterVersion *adapter = stream->sequence.adapter;

    return stream->sequence.holds_adapter && adapter->pins == 0 ? adapter->content.size_bytes : 0;
}

/* Both are false if the stream must wait, or has failed. The second may preempt other streams. */
bool admission_take_adapter(Turn *turn, Stream *stream);
bool admission_take_pages(Turn *turn, Stream *stream);

/*
 * Whether a waiting stream may start although an earlier one waits for pages. If it may not,
 * neither may the later ones of its share.
 */
bool admission_may_overtake(Turn *turn, const Stream *stream);

/* Whether a prompt ahead of it is about to compute the first page that the cache lacks for it. */
bool admission_awaits_other_prompt(const Turn *turn, Stream *stream);

/* Takes a running stream's pages, and any row that it has in this batch. */
void admission_preempt(Turn *turn, Stream *victim);
