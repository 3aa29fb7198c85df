/*
 * The queue decides the order in which streams are scheduled.
 *
 * Streams are sorted by their time of arrival, which priority shifts by a bounded amount. The
 * shares (share.h) have a list of their own, sorted by their first streams. When a share's first
 * stream ends, the share is sorted as if its next stream had only just arrived, so one share's
 * backlog holds up no other share.
 *
 * An iterator goes round-robin over the shares, taking one stream from each. For three shares:
 *
 *   a1 a2 a3 a4 b1 b2 c1    is visited as    a1 b1 c1 a2 b2 a3 a4
 *   and once a1 has ended   as               b1 c1 a2 b2 a3 a4
 *
 * Priority limits the round-robin: once the share of the first unvisited stream has been visited,
 * the iterator skips the shares whose next streams are less urgent than that stream.
 *
 * Every stream becomes the first in the end, and then stays first until it ends, so none waits for
 * ever. The order changes only when a stream is added or removed.
 */
#pragma once

#include "scheduler/stream.h"

/* Invariant: `started`, and each share's list of streams, are in the same order as `streams`. */
typedef struct {
    TAILQ_HEAD(StreamList, Stream) streams;
    struct StreamList started;
    struct StreamList decoding; /* The one that has waited longest for a row is first. */
    size_t count;
    size_t running_count;

    TAILQ_HEAD(ShareList, Share) shares;
    size_t share_count;
    Share base_share;

    double now; /* When the last batch was scheduled, on the clock of Stream.arrival. */
    uint64_t next_serial;
    uint64_t iterations;
    uint64_t searches; /* Counts the calls of preemption_find_victims. */
} Queue;

void queue_init(Queue *queue);

/*
 * Whether `count` more streams of this adapter may join a queue whose limit is `limit` streams.
 * Beyond the limit there is an overflow of the same size, in which a share may only grow to an
 * equal part of the places that are left. So one share alone stops at the limit, and a full queue
 * still takes other shares' streams.
 */
bool queue_has_room(const Queue *queue, const AdapterVersion *adapter, size_t count, size_t limit);

/* The stream must keep its adapter until it has been removed. */
void queue_add(Queue *queue, Stream *stream);
void queue_remove(Queue *queue, Stream *stream);

void queue_set_state(Queue *queue, Stream *stream, StreamState state);

/* Brings the page count of the stream's share up to date. */
static inline void stream_count_pages(Stream *stream)
{
    size_t pages = sequence_page_count(&stream->sequence) - stream->borrowed_pages;

    stream->share->pages += pages - stream->counted_pages;
    stream->counted_pages = pages;
}

/*
 * Adds a stream to `started`, unless it is there. Call this once it has pages or holds its adapter.
 */
void queue_note_start(Queue *queue, Stream *stream);

/*
 * An iterator visits each stream once, and takes a bounded time for each. No stream may be added or
 * removed while it is in use.
 */
typedef struct {
    Queue *queue;
    uint64_t iteration;
    Stream *first_unvisited; /* The queue's first stream that has not been visited, or NULL. */
    Share *first_unvisited_share;

    /* The visited shares that have more streams, in round-robin order. */
    TAILQ_HEAD(, Share) round;
} QueueIterator;

void iterator_begin(Queue *queue, QueueIterator *iterator);

/* Returns the next stream and marks it as visited, or returns NULL at the end. */
Stream *iterator_next(QueueIterator *iterator);

/* Marks a stream as visited. If it is out of order, iterator_next may not be called again. */
static inline void iterator_mark_visited(const QueueIterator *iterator, Stream *stream)
{
    stream->last_iteration = iterator->iteration;
}

static inline bool iterator_has_visited(const QueueIterator *iterator, const Stream *stream)
{
    return stream->last_iteration == iterator->iteration;
}
