#include "scheduler/batcher.h"

#include <math.h>

#include "common/sizes.h"

/* For each doubling of a priority. The most is then 155 s either way. */
#define HEAD_START_SECONDS 5.0

/* The making of one batch. Shared pages and adapters count once for each stream. */
typedef struct {
    Batcher *batcher;
    size_t seats;  /* Rows that are taken, or kept for streams whose adapters are returning. */
    size_t budget; /* Of prompt tokens. */
    size_t spare_outputs; /* Beyond the one that every row may have. */

    /* Held by the streams before and after the one that is being scheduled. */
    size_t pages_ahead;
    size_t pages_behind;
    size_t adapter_bytes; /* Held by any stream. */

    /* A stream ahead is waiting for it, so later ones must take no more. */
    bool pages_are_awaited;
    bool memory_is_awaited;
} Turn;

void batcher_init(Batcher *batcher, Resources *resources, BatchLimits limits)
{
    limits.rows = smaller(limits.rows, limits.tokens);
    *batcher = (Batcher){resources, limits};
    TAILQ_INIT(&batcher->streams);
}

double batcher_place(double arrival_seconds, int32_t priority)
{
    return arrival_seconds +
           copysign(HEAD_START_SECONDS * log2(1 + fabs((double)priority)), priority);
}

void batcher_add(Batcher *batcher, Stream *stream)
{
    Stream *ahead = TAILQ_LAST(&batcher->streams, StreamList);

    while (ahead != NULL && ahead->place > stream->place) {
        ahead = TAILQ_PREV(ahead, StreamList, link);
    }

    if (ahead != NULL) {
        TAILQ_INSERT_AFTER(&batcher->streams, ahead, stream, link);
    } else {
        TAILQ_INSERT_HEAD(&batcher->streams, stream, link);
    }
    batcher->count++;

    stream->state = STREAM_WAITING;
    stream->next_output = stream->scores_prompt ? 0 : stream->sequence.tokens.count - 1;
}

void batcher_remove(Batcher *batcher, Stream *stream)
{
    sequence_clear(batcher->resources, &stream->sequence);
    TAILQ_REMOVE(&batcher->streams, stream, link);
    batcher->count--;
    stream->state = STREAM_OUTSIDE;
}

void batcher_advance(Batcher *batcher, Stream *stream, size_t count)
{
    Sequence *sequence = &stream->sequence;

    sequence_advance(batcher->resources, sequence, count);
    stream->next_output = larger(stream->next_output, sequence->length);
    if (sequence->length == sequence->tokens.count) {
        stream->state = STREAM_DECODE;
    }
}

/* Some stream must be running. Gives how many pages the last one had. */
static size_t preempt_last(Batcher *batcher)
{
    Stream *last = TAILQ_LAST(&batcher->streams, StreamList);

    while (!stream_is_running(last)) {
        last = TAILQ_PREV(last, StreamList, link);
    }

    size_t pages = last->sequence.pages.count;
    last->furthest = larger(last->furthest, last->sequence.length);
    sequence_truncate(batcher->resources, &last->sequence, 0);
    last->state = STREAM_WAITING;
    batcher->preemptions++;
    return pages;
}

static size_t held_bytes(const Stream *stream)
{
    const AdapterVersion *adapter = stream->sequence.adapter;

    return stream->sequence.holds_adapter && adapter->pins == 0 ? adapter->content.size_bytes : 0;
}

static Turn begin_turn(Batcher *batcher)
{
    const BatchLimits *limits = &batcher->limits;
    const Stream *stream = NULL;
    Turn turn = {batcher};
    size_t decoding = 0;

    TAILQ_FOREACH (stream, &batcher->streams, link) {
        decoding += stream->state == STREAM_DECODE;
        turn.pages_behind += stream->sequence.pages.count;
        turn.adapter_bytes += held_bytes(stream);
    }

    /* A prompt takes a row itself, so one fewer decodes beside it. That leaves it a token. */
    decoding = smaller(decoding, limits->rows - 1);
    turn.budget = smaller(limits->prompt_tokens, limits->tokens - decoding);
    turn.spare_outputs = limits->outputs - smaller(limits->rows, batcher->count);
    return turn;
}

static bool hold_adapter(Turn *turn, Stream *stream)
{
    Resources *resources = turn->batcher->resources;
    const Residency *memory = &resources->adapters.memory;
    const AdapterVersion *adapter = stream->sequence.adapter;
    size_t size = adapter->content.size_bytes;
    bool is_evicted = adapter->residence == ADAPTER_EVICTED;

    if (turn->memory_is_awaited && (is_evicted || adapter_is_evictable(adapter))) {
        return false;
    }

    if (!failed(sequence_hold_adapter(resources, &stream->sequence, 0))) {
        turn->adapter_bytes += held_bytes(stream);
        return true;
    }
    stream->failure = residency_check_size(memory, size, 0);
    turn->memory_is_awaited =
        !failed(stream->failure) && size <= residency_room(memory) + turn->adapter_bytes;
    return false;
}

static bool has_adapter(Turn *turn, Stream *stream)
{
    const AdapterVersion *adapter = stream->sequence.adapter;

    if (adapter == NULL) {
        return true;
    }
    if (!stream->sequence.holds_adapter && !hold_adapter(turn, stream)) {
        return false;
    }

    if (adapter->residence == ADAPTER_EVICTED) {
        stream->failure = adapter->failure;
    }
    turn->seats += adapter->residence == ADAPTER_RETURNING;
    return adapter->residence == ADAPTER_RESIDENT;
}

/* A stream never rewinds, so it never has a page to copy. */
static bool has_pages(Turn *turn, Stream *stream)
{
    Sequence *sequence = &stream->sequence;
    size_t reached = larger(stream->furthest, sequence->length);
    Placement placement;
    Extension extension = {
        .adapter = sequence->adapter,
        .position = sequence->length,
        .tokens = sequence->tokens.items + sequence->length,
        .count = sequence->tokens.count - sequence->length,
        .output_count = sequence->tokens.count - stream->next_output,

        /* A newcomer leaves a page for each stream ahead, or it would be preempted at once. */
        .spare_pages = stream_is_running(stream) ? 0 : turn->seats,
    };

    for (;;) {
        Status status = sequence_extend(turn->batcher->resources, sequence, &extension, &placement);

        if (!failed(status)) {
            stream->cached_tokens += larger(sequence->length, reached) - reached;
            stream->state = stream->state == STREAM_WAITING ? STREAM_PREFILL : stream->state;
            return true;
        }
        if (placement.lacking_pages == 0) {
            stream->failure = status;
            return false;
        }
        if (placement.lacking_pages > turn->pages_behind) {
            size_t obtainable = extension.spare_pages + turn->pages_ahead + turn->pages_behind;

            turn->pages_are_awaited |= placement.lacking_pages <= obtainable;
            return false;
        }
        turn->pages_behind -= preempt_last(turn->batcher);
    }
}

/* Cuts what is left of a prompt to the tokens and the outputs that the batch has room for. */
static Work take_chunk(Turn *turn, Stream *stream)
{
    const Sequence *sequence = &stream->sequence;
    size_t without_output = stream->next_output - sequence->length;
    size_t most = smaller(turn->budget, without_output + 1 + turn->spare_outputs);
    size_t count = smaller(sequence->tokens.count - sequence->length, most);
    size_t outputs = count - smaller(count, without_output);

    turn->budget -= count;
    turn->spare_outputs -= outputs - smaller(outputs, 1);
    return (Work){stream, count, outputs};
}

/* What the stream runs in this turn, which may be nothing. */
static Work schedule(Turn *turn, Stream *stream)
{
    Work nothing = {stream};
    bool is_decoding = stream->state == STREAM_DECODE;

    if ((turn->pages_are_awaited && !stream_is_running(stream)) || !has_adapter(turn, stream)) {
        return nothing;
    }
    if (!is_decoding && turn->budget == 0) {
        turn->seats++;
        return nothing;
    }
    if (!has_pages(turn, stream)) {
        return nothing;
    }
    return is_decoding ? (Work){stream, .count = 1, .output_count = 1} : take_chunk(turn, stream);
}

size_t batcher_next(Batcher *batcher, Work *work)
{
    Turn turn = begin_turn(batcher);
    size_t rows = 0;

    for (Stream *stream = TAILQ_FIRST(&batcher->streams);
         stream != NULL && turn.seats < batcher->limits.rows; stream = TAILQ_NEXT(stream, link)) {
        turn.pages_behind -= stream->sequence.pages.count;
        Work own = schedule(&turn, stream);
        turn.pages_ahead += stream->sequence.pages.count;

        if (own.count > 0 || failed(stream->failure)) {
            work[rows++] = own;
            turn.seats++;
        }
    }
    return rows;
}

bool batcher_yield_pages(Batcher *batcher, size_t lacking_pages)
{
    size_t held = begin_turn(batcher).pages_behind;

    return held >= batcher->resources->pages.total / 2 + lacking_pages && preempt_last(batcher) > 0;
}

size_t batcher_running(const Batcher *batcher)
{
    const Stream *stream = NULL;
    size_t count = 0;

    TAILQ_FOREACH (stream, &batcher->streams, link) {
        count += stream_is_running(stream);
    }
    return count;
}
