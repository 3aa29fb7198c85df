#include "scheduler/round_robin.h"

static void init_share_once(const QueueIterator *iterator, Share *share, int32_t priority,
                            size_t rows)
{
    if (share->round_robin_iteration != iterator->iteration) {
        share->round_robin_iteration = iterator->iteration;
        share->round_robin_priority = priority;
        share->round_robin_rows = rows;
    }
}

/* Records the least urgent priority that has a row in each share, and returns that of the batch. */
static int32_t find_round_robin_priorities(const QueueIterator *iterator, const Work *work,
                                           size_t count)
{
    int32_t least_urgent = INT32_MIN;

    for (const Work *row = work; row < work + count; row++) {
        Share *share = row->stream->share;
        int32_t priority = row->stream->priority;

        if (row->count > 0) {
            init_share_once(iterator, share, priority, 0);
            share->round_robin_priority =
                priority > share->round_robin_priority ? priority : share->round_robin_priority;
            least_urgent = priority > least_urgent ? priority : least_urgent;
        }
    }
    return least_urgent;
}

/* Moves the entries that keep their rows to the front, and returns their number. */
static size_t take_back_rows(Work *work, size_t count)
{
    size_t kept = 0;

    for (size_t index = 0; index < count; index++) {
        const Stream *stream = work[index].stream;

        if (work[index].count == 0 || stream->priority < stream->share->round_robin_priority) {
            work[kept++] = work[index];
        } else {
            stream->share->round_robin_rows++;
        }
    }
    return kept;
}

static bool may_take_row(const QueueIterator *iterator, const Stream *stream)
{
    const Share *share = stream->share;
    bool has_kept_row =
        stream->priority < share->round_robin_priority && iterator_has_visited(iterator, stream);

    return share->round_robin_rows > 0 && stream->priority <= share->round_robin_priority &&
           !has_kept_row && !stream->is_paused && !failed(stream->failure);
}

/* The streams that gave their rows back have their pages, so every row is taken again. */
void round_robin_assign_rows(const QueueIterator *iterator, Resources *resources, Work *work,
                             size_t count)
{
    struct StreamList *decoding = &iterator->queue->decoding;
    int32_t least_urgent = find_round_robin_priorities(iterator, work, count);
    size_t kept = take_back_rows(work, count);
    size_t assigned = kept;

    for (Stream *stream = TAILQ_FIRST(decoding); assigned < count;
         stream = TAILQ_NEXT(stream, decoding_link)) {
        Sequence *sequence = &stream->sequence;

        init_share_once(iterator, stream->share, least_urgent, 1);
        if (may_take_row(iterator, stream) &&
            sequence_reserve(resources, sequence, sequence->length + 1, 0)) {
            stream->share->round_robin_rows--;
            work[assigned++] = (Work){stream, .count = 1, .output_count = 1};
        }
    }

    for (size_t index = kept; index < count; index++) {
        TAILQ_REMOVE(decoding, work[index].stream, decoding_link);
        TAILQ_INSERT_TAIL(decoding, work[index].stream, decoding_link);
    }
}
