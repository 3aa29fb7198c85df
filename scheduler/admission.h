/* Admission gives a stream the adapter and the KV pages that it needs for a row of a batch. */
#pragma once

#include "scheduler/batcher.h"
#include "scheduler/prefill.h"

/*
 * The state of the batch that is being scheduled. A page or an adapter that several streams use is
 * counted once for each of them.
 */
typedef struct {
    Batcher *batcher;
    QueueIterator iterator;
    Prefill prefill;
    Work *work;
    size_t work_count;
    size_t decoding; /* The streams that were in decode when scheduling began. */

    /* The rows that are taken, or reserved for streams that are paused or being swapped in. */
    size_t used_rows;
    size_t deferred_prompts; /* The prompts that did not fit the budget of prompt tokens. */

    /* The pages of the streams that have been visited, and of those that have not. */
    size_t pages_ahead;
    size_t pages_behind;
    size_t adapter_bytes; /* The sum of stream_adapter_bytes over all streams. */

    /* An earlier stream waits for pages, or for adapter memory, so later ones may take no more. */
    bool pages_are_awaited;
    bool memory_is_awaited;
    size_t blocked_streams; /* The waiting streams of the shares that may take no pages. */

    /* A stream that fits its share could not preempt enough pages, so later ones need not try. */
    bool has_no_victims;
} Schedule;

/* The adapter memory that the stream keeps from being evicted. */
static inline size_t stream_adapter_bytes(const Stream *stream)
{
    const AdapterVersion *adapter = stream->sequence.adapter;

    return stream->sequence.holds_adapter && adapter->pins == 0 ? adapter->content.size_bytes : 0;
}

/* Both return false if the stream must wait or has failed. Taking pages may preempt streams. */
bool admission_take_adapter(Schedule *schedule, Stream *stream);
bool admission_take_pages(Schedule *schedule, Stream *stream);

/*
 * Whether a waiting stream may start although an earlier one waits for pages. If it may not, the
 * later streams of its share are blocked too.
 */
bool admission_may_overtake(Schedule *schedule, const Stream *stream);

/* Whether an earlier prompt of this batch is about to compute the stream's first uncached page. */
bool admission_awaits_other_prompt(const Schedule *schedule, Stream *stream);

/* Releases a running stream's pages and its row in this batch, and makes it wait again. */
void admission_preempt(Schedule *schedule, Stream *victim);
