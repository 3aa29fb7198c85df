/*
 * The order in which streams are served.
 *
 * They stand in line by their time of arrival, which priority shifts by a bounded amount. A walk
 * follows that line, with one exception: before an adapter gets another turn, the other adapters
 * get theirs, unless their streams have a less urgent priority. So this line
 *
 *   a1 a2 a3 a4 b1 b2 c1    is walked as    a1 b1 c1 a2 b2 a3 a4
 *
 * The first in line always comes first, and every stream becomes that in time, so none starves.
 * A walk changes only when a stream is added or removed.
 */
#pragma once

#include "scheduler/stream.h"

/* Invariant: the started streams, and those of each share, are in the order of the line. */
typedef struct {
    TAILQ_HEAD(StreamList, Stream) streams;
    struct StreamList started;
    size_t count;

    TAILQ_HEAD(, Share) shares; /* One moves to the end whenever a stream of its own has ended. */
    Share base_share;

    uint64_t next_serial;
    uint64_t walks;
} Queue;

void queue_init(Queue *queue);

/* The stream must keep its adapter until it has been removed. */
void queue_add(Queue *queue, Stream *stream);
void queue_remove(Queue *queue, Stream *stream);

/* For a stream that has taken pages or adapter memory. */
void queue_note_start(Queue *queue, Stream *stream);

/* No stream may be added or removed during a walk. Each step takes a bounded time. */
typedef struct {
    Queue *queue;
    uint64_t number;
    Stream *first_unseen; /* No stream ahead of it is unseen. NULL once all are seen. */
    Share *first_unmet;

    /* The shares that it has met and that have more streams, in the order of their turns. */
    TAILQ_HEAD(, Share) round;
} Walk;

void walk_begin(Queue *queue, Walk *walk);

/* Marks the stream as seen. NULL at the end. */
Stream *walk_next(Walk *walk);

/* For a stream that is served out of order. walk_next may not be called afterwards. */
static inline void walk_mark_seen(const Walk *walk, Stream *stream)
{
    stream->last_walk = walk->number;
}

static inline bool walk_has_seen(const Walk *walk, const Stream *stream)
{
    return stream->last_walk == walk->number;
}

/* Of the running streams that it has yet to see, one that it would come to late. Or NULL. */
Stream *walk_find_victim(const Walk *walk);
