/*
 * Continuous batching: which generating streams run next, in the order that queue.h gives.
 *
 * Every batch has the next token of each running stream, and a budget of prompt tokens. With too
 * few rows the streams take turns: see rotation.h. A stream takes pages as it grows. When they run
 * out, another gives its own up and is recomputed, which changes none of its bits: see
 * preemption.h. It holds its adapter from its first turn to its end. A prompt whose next page an
 * earlier one is about to compute waits, and then finds it cached.
 *
 * A stream that waits for pages or adapter memory stops later ones from taking more of that, or it
 * could starve. Other shares may still fill their own parts of the pool. A stream is *shut out* if
 * Step sequences hold so much that it would not fit even if all running streams ended. Such a
 * stream stops nobody, since that would gain nothing, and it fails if that goes on for long.
 *
 * Making a batch takes time for the streams that have started, and for a bounded number of others.
 * A stream behind more than a batch of blocked ones may thus wait a few turns before it is seen.
 */
#pragma once

#include "scheduler/queue.h"

#define MAX_SHUT_OUT_SECONDS 30.0

/* For one batch. */
typedef struct {
    size_t rows;
    size_t tokens;
    size_t prompt_tokens;
    size_t outputs; /* At least as many as rows. */
} BatchLimits;

typedef struct {
    Resources *resources;
    BatchLimits limits;

    Queue queue;
    Stream *scan_cursor; /* Where the last turn's search behind blocked streams ended; or NULL. */
    size_t preemptions;

    /* What the making of the last batch found. */
    bool is_short;      /* A stream lacked pages or adapter memory. */
    bool is_owed_pages; /* A stream was shut out, though it needs no more than half of the pool. */
} Batcher;

void batcher_init(Batcher *batcher, Resources *resources, BatchLimits limits);

/* The stream stays the caller's. Its tokens must fit the empty pool. */
void batcher_add(Batcher *batcher, Stream *stream);

/* Also gives back its pages and its adapter. */
void batcher_remove(Batcher *batcher, Stream *stream);

/*
 * Fills `work` with an entry for each row, and gives their number. That can be zero while streams
 * are paused, or wait for an adapter to be read or for Step sequences to release pages or memory.
 * `now` is by the clock of the streams' arrivals.
 */
size_t batcher_next(Batcher *batcher, double now, Work *work);

/* `count` more tokens have been computed. If that was all, add a token or remove the stream. */
void batcher_advance(Batcher *batcher, Stream *stream, size_t count);

/*
 * Preempts one stream for a Step sequence that lacks so many pages. It refuses if giving up that
 * many would leave the streams less than half of the pool.
 */
bool batcher_yield_pages(Batcher *batcher, size_t lacking_pages);
