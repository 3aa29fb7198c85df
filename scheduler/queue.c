#include "scheduler/queue.h"

#include <math.h>

#include "common/sizes.h"

/* For each doubling of a priority. The most is then 155 s either way. */
#define HEAD_START_SECONDS 5.0

enum {
    MOST_PASSED_SHARES = 64 /* Less urgent ones, in the search for a share whose turn it is. */
};

void queue_init(Queue *queue)
{
    *queue = (Queue){0};
    TAILQ_INIT(&queue->streams);
    TAILQ_INIT(&queue->started);
    TAILQ_INIT(&queue->decoding);
    TAILQ_INIT(&queue->shares);
}

static bool is_ahead(const Stream *first, const Stream *second)
{
    return first->place != second->place ? first->place < second->place
                                         : first->serial < second->serial;
}

/* A macro, because each list has a link of its own. A newcomer usually belongs at the end. */
#define INSERT_IN_ORDER(list, ListType, stream, link)      \
    do {                                                   \
        Stream *ahead = TAILQ_LAST(list, ListType);        \
                                                           \
        while (ahead != NULL && is_ahead(stream, ahead)) { \
            ahead = TAILQ_PREV(ahead, ListType, link);     \
        }                                                  \
        if (ahead != NULL) {                               \
            TAILQ_INSERT_AFTER(list, ahead, stream, link); \
        } else {                                           \
            TAILQ_INSERT_HEAD(list, stream, link);         \
        }                                                  \
    } while (0)

bool queue_has_room(const Queue *queue, const AdapterVersion *adapter, size_t count, size_t limit)
{
    const Share *share = adapter != NULL ? &adapter->share : &queue->base_share;
    size_t shares = larger(queue->share_count + (share->count == 0), 2);
    size_t left = 2 * smaller(limit, SIZE_MAX / 2) - queue->count;

    return queue->count + count <= limit || share->count + count <= left / shares;
}

static double head_start(const Stream *stream)
{
    double priority = stream->priority;

    return -copysign(HEAD_START_SECONDS * log2(1 + fabs(priority)), priority);
}

/* For a share that is not in the line of shares. It goes behind any that have the same place. */
static void line_up_share(Queue *queue, Share *share)
{
    const Stream *first = TAILQ_FIRST(&share->streams);
    Share *ahead = TAILQ_LAST(&queue->shares, ShareList);

    share->place = fmax(first->arrival, share->served_at) - head_start(first);
    while (ahead != NULL && share->place < ahead->place) {
        ahead = TAILQ_PREV(ahead, ShareList, link);
    }
    if (ahead != NULL) {
        TAILQ_INSERT_AFTER(&queue->shares, ahead, share, link);
    } else {
        TAILQ_INSERT_HEAD(&queue->shares, share, link);
    }
}

static void join_share(Queue *queue, Stream *stream)
{
    AdapterVersion *adapter = stream->sequence.adapter;
    Share *share = stream->share = adapter != NULL ? &adapter->share : &queue->base_share;

    if (share->count == 0) {
        *share = (Share){0};
        TAILQ_INIT(&share->streams);
        queue->share_count++;
    }
    INSERT_IN_ORDER(&share->streams, ShareStreams, stream, share_link);

    if (stream == TAILQ_FIRST(&share->streams)) {
        if (share->count > 0) {
            TAILQ_REMOVE(&queue->shares, share, link);
        }
        line_up_share(queue, share);
    }
    share->count++;
}

void queue_add(Queue *queue, Stream *stream)
{
    stream->place = stream->arrival - head_start(stream);
    stream->serial = queue->next_serial++;

    INSERT_IN_ORDER(&queue->streams, StreamList, stream, link);
    join_share(queue, stream);
    queue->count++;
    queue_set_state(queue, stream, STREAM_WAITING);
}

static void leave_share(Queue *queue, Stream *stream)
{
    Share *share = stream->share;
    bool was_first = stream == TAILQ_FIRST(&share->streams);

    TAILQ_REMOVE(&share->streams, stream, share_link);
    share->pages -= stream->counted_pages;
    share->count--;
    if (!was_first) {
        return;
    }

    TAILQ_REMOVE(&queue->shares, share, link);
    if (share->count > 0) {
        share->served_at = queue->now;
        line_up_share(queue, share);
    } else {
        queue->share_count--;
    }
}

void queue_remove(Queue *queue, Stream *stream)
{
    queue_set_state(queue, stream, STREAM_OUTSIDE);
    if (stream->has_started) {
        TAILQ_REMOVE(&queue->started, stream, started_link);
        stream->has_started = false;
    }
    leave_share(queue, stream);
    TAILQ_REMOVE(&queue->streams, stream, link);
    queue->count--;
}

void queue_set_state(Queue *queue, Stream *stream, StreamState state)
{
    AdapterVersion *adapter = stream->sequence.adapter;
    size_t was_running = stream_is_running(stream);

    if (adapter != NULL) {
        adapter->waiting_streams -= stream->state == STREAM_WAITING;
        adapter->waiting_streams += state == STREAM_WAITING;
    }
    if (stream->state == STREAM_DECODE) {
        TAILQ_REMOVE(&queue->decoding, stream, decoding_link);
    }
    if (state == STREAM_DECODE) {
        TAILQ_INSERT_TAIL(&queue->decoding, stream, decoding_link);
    }

    stream->state = state;
    stream->share->running_count += stream_is_running(stream) - was_running;
    queue->running_count += stream_is_running(stream) - was_running;
}

void queue_note_start(Queue *queue, Stream *stream)
{
    if (!stream->has_started) {
        INSERT_IN_ORDER(&queue->started, StreamList, stream, started_link);
        stream->has_started = true;
    }
}

void walk_begin(Queue *queue, Walk *walk)
{
    *walk =
        (Walk){queue, ++queue->walks, TAILQ_FIRST(&queue->streams), TAILQ_FIRST(&queue->shares)};
    TAILQ_INIT(&walk->round);
}

static bool has_met(const Walk *walk, const Share *share)
{
    return share->last_walk == walk->number;
}

/* NULL if none is so urgent. */
static Share *find_unmet_share(Walk *walk, int32_t priority)
{
    while (walk->first_unmet != NULL && has_met(walk, walk->first_unmet)) {
        walk->first_unmet = TAILQ_NEXT(walk->first_unmet, link);
    }

    Share *share = walk->first_unmet;
    for (size_t passed = 0; share != NULL && passed < MOST_PASSED_SHARES; passed++) {
        if (!has_met(walk, share) && TAILQ_FIRST(&share->streams)->priority <= priority) {
            return share;
        }
        share = TAILQ_NEXT(share, link);
    }
    return NULL;
}

/* The same among those that it has met. */
static Share *find_share_in_round(const Walk *walk, int32_t priority)
{
    Share *share = TAILQ_FIRST(&walk->round);

    for (size_t passed = 0; share != NULL && passed < MOST_PASSED_SHARES; passed++) {
        if (share->next->priority <= priority) {
            return share;
        }
        share = TAILQ_NEXT(share, round_link);
    }
    return NULL;
}

static Share *choose_share(Walk *walk)
{
    const Stream *first = walk->first_unseen;

    /* The shares that stand before the first stream's have waited out its head start. */
    if (!has_met(walk, first->share)) {
        return find_unmet_share(walk, INT32_MAX);
    }

    Share *share = find_unmet_share(walk, first->priority);
    share = share != NULL ? share : find_share_in_round(walk, first->priority);
    return share != NULL ? share : first->share;
}

static Stream *take_from_share(Walk *walk, Share *share)
{
    Stream *stream = TAILQ_FIRST(&share->streams);

    if (has_met(walk, share)) {
        stream = share->next;
        TAILQ_REMOVE(&walk->round, share, round_link);
    }

    share->last_walk = walk->number;
    share->next = TAILQ_NEXT(stream, share_link);
    if (share->next != NULL) {
        TAILQ_INSERT_TAIL(&walk->round, share, round_link);
    }
    return stream;
}

Stream *walk_next(Walk *walk)
{
    if (walk->first_unseen == NULL) {
        return NULL;
    }

    Stream *stream = take_from_share(walk, choose_share(walk));

    walk_mark_seen(walk, stream);
    while (walk->first_unseen != NULL && walk_has_seen(walk, walk->first_unseen)) {
        walk->first_unseen = TAILQ_NEXT(walk->first_unseen, link);
    }
    return stream;
}
