/*
 * Continuous batching: chooses the streams that run in the next pass, in the order of queue.h. The
 * engine calls batcher_schedule, runs the pass, and calls batcher_postprocess for each row.
 *
 * Every batch has the next token of each decoding stream, and a budget of prompt tokens. If there
 * are more decoding streams than rows, they run round-robin: see round_robin.h. A stream takes KV
 * pages as it grows. When the pages run out, another stream is preempted and later recomputed, with
 * the same bits: see preemption.h. A stream holds its adapter from its admission to its end. If an
 * earlier prompt is about to compute the page that a stream needs next, the stream waits, and then
 * finds that page in the prefix cache.
 *
 * While a stream waits for pages or adapter memory, later streams may take no more of what it waits
 * for, except that other shares may still fill their own parts of the pool. A stream is *starved*
 * if Step sequences hold so much that it would not fit even if all running streams ended. A starved
 * stream blocks no other, since that would not help it, and fails after MAX_STARVED_SECONDS.
 *
 * Scheduling visits the streams that have started, and a bounded number of others. A stream with
 * many blocked streams ahead of it may thus wait a few batches before it is visited.
 */
#pragma once

#include "scheduler/queue.h"

#define MAX_STARVED_SECONDS 30.0

/* The most that one batch may have. */
typedef struct {
    size_t rows;
    size_t tokens;
    size_t prompt_tokens;
    size_t outputs; /* Positions whose logits are computed; at least `rows`. */
} BatchLimits;

typedef struct {
    Resources *resources;
    BatchLimits limits;

    Queue queue;
    Stream *scan_cursor; /* Where the scan behind blocked streams resumes, or NULL. */
    size_t preemptions;

    /* The last call of batcher_schedule sets these two. */
    bool lacks_resources;        /* A stream lacked pages or adapter memory. */
    bool needs_pages_from_steps; /* A starved stream needs at most half of the pool. */
} Batcher;

void batcher_init(Batcher *batcher, Resources *resources, BatchLimits limits);

/* Queues a stream, which the caller still owns. Its tokens must fit the empty pool. */
void batcher_add(Batcher *batcher, Stream *stream);

/* Removes a stream from the queue, and releases its pages and its adapter. */
void batcher_remove(Batcher *batcher, Stream *stream);

/*
 * Chooses the next batch: fills `work` with an entry for each row, and returns their number. That
 * can be zero while streams are paused, wait for an adapter's swap-in, or wait for Step sequences
 * to release pages or memory. `now` is on the same clock as Stream.arrival.
 */
size_t batcher_schedule(Batcher *batcher, double now, Work *work);

/*
 * Records that a pass has computed `count` more tokens of the stream. If the stream has none left
 * to compute, the caller must append a token or remove the stream.
 */
void batcher_postprocess(Batcher *batcher, Stream *stream, size_t count);

/*
 * Preempts one stream for a Step sequence that needs `lacking_pages` more pages. Returns false
 * instead if giving up that many would leave the streams less than half of the pool.
 */
bool batcher_preempt_for_step(Batcher *batcher, size_t lacking_pages);
