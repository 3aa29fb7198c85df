#include "scheduler/queue.h"

#include <math.h>

#include "common/sizes.h"

/* Each doubling of a priority moves a stream by this much, up to 155 s either way. */
#define HEAD_START_SECONDS 5.0

enum {
    MAX_SKIPPED_SHARES = 64 /* The search for the next share skips at most this many. */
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
    return first->sort_key != second->sort_key ? first->sort_key < second->sort_key
                                               : first->serial < second->serial;
}

/* This is a macro because each list has its own link. A new stream usually belongs at the end. */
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

/* Inserts a share into the list of shares, behind any that have the same sort key. */
static void enqueue_share(Queue *queue, Share *share)
{
    const Stream *first = TAILQ_FIRST(&share->streams);
    Share *ahead = TAILQ_LAST(&queue->shares, ShareList);

    share->sort_key = fmax(first->arrival, share->served_at) - head_start(first);
    while (ahead != NULL && share->sort_key < ahead->sort_key) {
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
        enqueue_share(queue, share);
    }
    share->count++;
}

void queue_add(Queue *queue, Stream *stream)
{
    stream->sort_key = stream->arrival - head_start(stream);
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
        enqueue_share(queue, share);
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

void iterator_begin(Queue *queue, QueueIterator *iterator)
{
    *iterator = (QueueIterator){queue, ++queue->iterations, TAILQ_FIRST(&queue->streams),
                                TAILQ_FIRST(&queue->shares)};
    TAILQ_INIT(&iterator->round);
}

static bool has_visited_share(const QueueIterator *iterator, const Share *share)
{
    return share->last_iteration == iterator->iteration;
}

/* Returns the first unvisited share whose first stream is at least this urgent, or NULL. */
static Share *find_unvisited_share(QueueIterator *iterator, int32_t priority)
{
    while (iterator->first_unvisited_share != NULL &&
           has_visited_share(iterator, iterator->first_unvisited_share)) {
        iterator->first_unvisited_share = TAILQ_NEXT(iterator->first_unvisited_share, link);
    }

    Share *share = iterator->first_unvisited_share;
    for (size_t skipped = 0; share != NULL && skipped < MAX_SKIPPED_SHARES; skipped++) {
        if (!has_visited_share(iterator, share) &&
            TAILQ_FIRST(&share->streams)->priority <= priority) {
            return share;
        }
        share = TAILQ_NEXT(share, link);
    }
    return NULL;
}

/* Returns the first visited share whose next stream is at least this urgent, or NULL. */
static Share *find_share_in_round(const QueueIterator *iterator, int32_t priority)
{
    Share *share = TAILQ_FIRST(&iterator->round);

    for (size_t skipped = 0; share != NULL && skipped < MAX_SKIPPED_SHARES; skipped++) {
        if (share->next->priority <= priority) {
            return share;
        }
        share = TAILQ_NEXT(share, round_link);
    }
    return NULL;
}

static Share *choose_share(QueueIterator *iterator)
{
    const Stream *first = iterator->first_unvisited;

    /*
     * Any share that is sorted before the first stream's has waited out that stream's head start,
     * so priority does not matter yet.
     */
    if (!has_visited_share(iterator, first->share)) {
        return find_unvisited_share(iterator, INT32_MAX);
    }

    Share *share = find_unvisited_share(iterator, first->priority);
    share = share != NULL ? share : find_share_in_round(iterator, first->priority);
    return share != NULL ? share : first->share;
}

static Stream *take_from_share(QueueIterator *iterator, Share *share)
{
    Stream *stream = TAILQ_FIRST(&share->streams);

    if (has_visited_share(iterator, share)) {
        stream = share->next;
        TAILQ_REMOVE(&iterator->round, share, round_link);
    }

    share->last_iteration = iterator->iteration;
    share->next = TAILQ_NEXT(stream, share_link);
    if (share->next != NULL) {
        TAILQ_INSERT_TAIL(&iterator->round, share, round_link);
    }
    return stream;
}

Stream *iterator_next(QueueIterator *iterator)
{
    if (iterator->first_unvisited == NULL) {
        return NULL;
    }

    Stream *stream = take_from_share(iterator, choose_share(iterator));

    iterator_mark_visited(iterator, stream);
    while (iterator->first_unvisited != NULL &&
           iterator_has_visited(iterator, iterator->first_unvisited)) {
        iterator->first_unvisited = TAILQ_NEXT(iterator->first_unvisited, link);
    }
    return stream;
}
