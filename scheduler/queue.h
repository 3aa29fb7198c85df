/*
 * The order in which streams are served.
 *
 * They stand in line by their time of arrival, which priority shifts by a bounded amount. The
 * shares stand in a line of their own, in the order of their first streams. When a share's first
 * stream ends, its next counts there as if it had only just arrived, so a backlog holds up no other
 * share.
 *
 * A walk goes round the shares, taking one stream from each. Once it has met the share of the first
 * stream that is left in line, it passes over those whose next streams are less urgent than that.
 * So
 *
 *   a1 a2 a3 a4 b1 b2 c1    is walked as    a1 b1 c1 a2 b2 a3 a4    and after a1 as    b1 c1 a2 ...
 *
 * Every stream comes first in time, and then stays first until it ends, so none starves. A walk
 * changes only when a stream is added or removed.
 */
#pragma once

#include "scheduler/stream.h"

/* Invariant: the started streams, and those of each share, are in the order of the line. */
typedef struct {
    TAILQ_HEAD(StreamList, Stream) streams;
    struct StreamList started;
    struct StreamList decoding; /* In the order of their turns: see rotation.h. */
    size_t count;
    size_t running_count;

    TAILQ_HEAD(ShareList, Share) shares;
    size_t share_count;
    Share base_share;

    double now; /* When the last batch was made, by the clock of the streams' arrivals. */
    uint64_t next_serial;
    uint64_t walks;
    uint64_t searches; /* For victims. */
} Queue;

void queue_init(Queue *queue);

/*
 * Whether `count` more streams of this adapter may join a queue that is meant for `limit`. Past
 * that there are as many places again, of which a share may fill an equal part of those that are
 * left. So one share alone stops at the limit, and a full queue still takes the other shares'
 * streams.
 */
bool queue_has_room(const Queue *queue, const AdapterVersion *adapter, size_t count, size_t limit);

/* The stream must keep its adapter until it has been removed. */
void queue_add(Queue *queue, Stream *stream);
void queue_remove(Queue *queue, Stream *stream);

void queue_set_state(Queue *queue, Stream *stream, StreamState state);

/* Brings its share's count of pages up to date. */
static inline void stream_count_pages(Stream *stream)
{
    size_t pages = stream->sequence.pages.count - stream->borrowed_pages;

    stream->share->pages += pages - stream->counted_pages;
    stream->counted_pages = pages;
}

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
