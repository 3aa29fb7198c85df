#include "scheduler/rotation.h"

static void open_share(const Walk *walk, Share *share, int32_t priority, size_t rows)
{
    if (share->rotated_walk != walk->number) {
        share->rotated_walk = walk->number;
        share->rotating_priority = priority;
        share->rotating_rows = rows;
    }
}

/* Notes the least urgent priority that has a row in each share, and gives that of all shares. */
static int32_t find_rotating_priorities(const Walk *walk, const Work *work, size_t count)
{
    int32_t least_urgent = INT32_MIN;

    for (const Work *row = work; row < work + count; row++) {
        Share *share = row->stream->share;
        int32_t priority = row->stream->priority;

        if (row->count > 0) {
            open_share(walk, share, priority, 0);
            share->rotating_priority =
                priority > share->rotating_priority ? priority : share->rotating_priority;
            least_urgent = priority > least_urgent ? priority : least_urgent;
        }
    }
    return least_urgent;
}

/* Moves the entries that keep their rows to the front, and gives their number. */
static size_t take_back_rows(Work *work, size_t count)
{
    size_t kept = 0;

    for (size_t index = 0; index < count; index++) {
        const Stream *stream = work[index].stream;

        if (work[index].count == 0 || stream->priority < stream->share->rotating_priority) {
            work[kept++] = work[index];
        } else {
            stream->share->rotating_rows++;
        }
    }
    return kept;
}

static bool may_take_row(const Walk *walk, const Stream *stream)
{
    const Share *share = stream->share;
    bool has_kept_row = stream->priority < share->rotating_priority && walk_has_seen(walk, stream);

    return share->rotating_rows > 0 && stream->priority <= share->rotating_priority &&
           !has_kept_row && !stream->is_paused && !failed(stream->failure);
}

/* The streams that gave their rows back have their pages, so every row is taken again. */
void rotation_deal_rows(const Walk *walk, Resources *resources, Work *work, size_t count)
{
    struct StreamList *decoding = &walk->queue->decoding;
    int32_t least_urgent = find_rotating_priorities(walk, work, count);
    size_t kept = take_back_rows(work, count);
    size_t dealt = kept;

    for (Stream *stream = TAILQ_FIRST(decoding); dealt < count;
         stream = TAILQ_NEXT(stream, decoding_link)) {
        Sequence *sequence = &stream->sequence;

        open_share(walk, stream->share, least_urgent, 1);
        if (may_take_row(walk, stream) &&
            sequence_reserve(resources, sequence, sequence->length + 1, 0)) {
            stream->share->rotating_rows--;
            work[dealt++] = (Work){stream, .count = 1, .output_count = 1};
        }
    }

    for (size_t index = kept; index < count; index++) {
        TAILQ_REMOVE(decoding, work[index].stream, decoding_link);
        TAILQ_INSERT_TAIL(decoding, work[index].stream, decoding_link);
    }
}
