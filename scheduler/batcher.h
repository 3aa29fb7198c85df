/*
 * Continuous batching: which generating streams run next.
 *
 * Streams stand in line by their time of arrival, which priority shifts by a bounded amount. So the
 * longer one waits, the fewer can still get ahead of it.
 *
 * Every batch has the next token of each running stream, and a budget of prompt tokens. A stream
 * takes pages as it grows. When they run out, the last in line gives its own up and is recomputed
 * later, which changes none of its bits. It holds its adapter from its first turn to its end.
 *
 * A stream that waits for pages or adapter memory stops later ones from taking more of that, or it
 * could starve. The exception is when Step sequences hold so much that it would not fit even if all
 * running streams ended: then stopping the others would gain nothing.
 *
 * Making a batch takes time for the streams that have started, and for a bounded number of others.
 * A stream behind more than a batch of blocked ones may thus wait a few turns before it is seen.
 */
#pragma once

#include "scheduler/sequence.h"

typedef enum {
    STREAM_OUTSIDE, /* Not in the batcher: before batcher_add, and after batcher_remove. */
    STREAM_WAITING, /* It is new, or was preempted. */
    STREAM_PREFILL, /* Its tokens are computed in chunks, out of the batch's budget. */
    STREAM_DECODE,  /* It gets one token in every batch. */
} StreamState;

/* Why a waiting stream did not fit, so that the next turn need not search the cache again. */
typedef struct {
    size_t pages;       /* How many must be available, besides spare ones. Zero: not known. */
    size_t cache_moves; /* It holds while the cache's count of them stays at this. */
    size_t found_pages; /* And while the cache still lacks the page after these. */
} Shortage;

/*
 * Invariants, for a stream in the batcher:
 *
 * - It has pages unless it is waiting.
 * - It has a token left to compute, and in decode exactly one.
 * - `next_output` is one of the tokens that are left.
 * - It has started if it has pages or holds its adapter.
 */
typedef struct Stream {
    Sequence sequence;  /* Its tokens are the prompt and all that was generated. */
    double place;       /* From batcher_place. */
    bool scores_prompt; /* Every token of the prompt gives output, not only the last. */
    bool is_paused;     /* Its owner is not ready for its next token. It keeps its row meanwhile. */

    StreamState state;
    size_t next_output;   /* The first position whose output is still to come. */
    size_t furthest;      /* The longest that the sequence has been. */
    size_t cached_tokens; /* Those that it never had to compute. */

    uint64_t serial; /* Orders streams that have the same place. */
    bool has_started;
    TAILQ_ENTRY(Stream) link;
    TAILQ_ENTRY(Stream) started_link;

    Buffer page_keys; /* See Extension. */
    Shortage shortage;
    Status failure;
} Stream;

/* The next `count` tokens of a stream, whose pages are reserved; none if it has a failure. */
typedef struct {
    Stream *stream;
    size_t count;
    size_t output_count; /* The last so many of them give output. */
} Work;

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

    TAILQ_HEAD(StreamList, Stream) streams;
    struct StreamList started; /* Those that have started, in the same order. */
    Stream *bookmark;          /* Where the last turn's search of the others ended; or NULL. */
    size_t count;
    uint64_t next_serial;
    size_t preemptions;
} Batcher;

void batcher_init(Batcher *batcher, Resources *resources, BatchLimits limits);

/* A lower priority runs sooner. */
double batcher_place(double arrival_seconds, int32_t priority);

/* The stream stays the caller's. Its tokens must fit the empty pool. */
void batcher_add(Batcher *batcher, Stream *stream);

/* Also gives back its pages and its adapter. */
void batcher_remove(Batcher *batcher, Stream *stream);

/*
 * Fills `work` with an entry for each row, and gives their number. That can be zero while streams
 * are paused, or wait for an adapter to be read or for Step sequences to release pages or memory.
 */
size_t batcher_next(Batcher *batcher, Work *work);

/* `count` more tokens have been computed. If that was all, add a token or remove the stream. */
void batcher_advance(Batcher *batcher, Stream *stream, size_t count);

/*
 * Preempts one stream for a Step sequence that lacks so many pages. It refuses if giving up that
 * many would leave the streams less than half of the pool.
 */
bool batcher_yield_pages(Batcher *batcher, size_t lacking_pages);

static inline bool stream_is_running(const Stream *stream)
{
    return stream->state == STREAM_PREFILL || stream->state == STREAM_DECODE;
}

/* How many streams hold pages. */
size_t batcher_running(const Batcher *batcher);
