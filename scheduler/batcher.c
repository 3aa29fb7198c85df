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

    Stream *last_started; /* The last such that it has looked at; or NULL. */
    size_t patience;      /* How many more streams that cannot start it will look at. */
    Stream *bookmark;     /* Where it may look on once, when its patience has run out. */
    bool has_resumed;
} Turn;

void batcher_init(Batcher *batcher, Resources *resources, BatchLimits limits)
{
    limits.rows = smaller(limits.rows, limits.tokens);
    *batcher = (Batcher){resources, limits};
    TAILQ_INIT(&batcher->streams);
    TAILQ_INIT(&batcher->started);
}

double batcher_place(double arrival_seconds, int32_t priority)
{
    return arrival_seconds +
           copysign(HEAD_START_SECONDS * log2(1 + fabs((double)priority)), priority);
}

static void set_state(Stream *stream, StreamState state)
{
    AdapterVersion *adapter = stream->sequence.adapter;

    if (adapter != NULL) {
        adapter->waiting_streams -= stream->state == STREAM_WAITING;
        adapter->waiting_streams += state == STREAM_WAITING;
    }
    stream->state = state;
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

    set_state(stream, STREAM_WAITING);
    stream->serial = batcher->next_serial++;
    stream->next_output = stream->scores_prompt ? 0 : stream->sequence.tokens.count - 1;
}

void batcher_remove(Batcher *batcher, Stream *stream)
{
    set_state(stream, STREAM_OUTSIDE);
    sequence_clear(batcher->resources, &stream->sequence);
    buffer_free(&stream->page_keys);

    if (batcher->bookmark == stream) {
        batcher->bookmark = TAILQ_NEXT(stream, link);
    }
    if (stream->has_started) {
        TAILQ_REMOVE(&batcher->started, stream, started_link);
        stream->has_started = false;
    }
    TAILQ_REMOVE(&batcher->streams, stream, link);
    batcher->count--;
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
    Stream *last = TAILQ_LAST(&batcher->started, StreamList);

    while (!stream_is_running(last)) {
        last = TAILQ_PREV(last, StreamList, started_link);
    }

    size_t pages = last->sequence.pages.count;
    last->furthest = larger(last->furthest, last->sequence.length);
    sequence_truncate(batcher->resources, &last->sequence, 0);
    set_state(last, STREAM_WAITING);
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

    TAILQ_FOREACH (stream, &batcher->started, started_link) {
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

/* What a waiting stream still lacks, if nothing has changed but the count of available pages. */
static size_t known_lack(const PagePool *pool, const Stream *stream, size_t spare_pages)
{
    const Shortage *shortage = &stream->shortage;
    const Digest *keys = (const Digest *)stream->page_keys.data;
    size_t needed = shortage->pages + spare_pages;

    if (shortage->pages == 0 || shortage->cache_moves != pool->cache.moves) {
        return 0;
    }
    if (shortage->found_pages < stream->page_keys.size / sizeof *keys &&
        prefix_cache_find(&pool->cache, &keys[shortage->found_pages], &(uint32_t){0})) {
        return 0;
    }
    return needed - smaller(needed, page_pool_available(pool));
}

/* Gives how many pages it lacks. A stream never rewinds, so it never has a page to copy. */
static size_t try_to_extend(Resources *resources, Stream *stream, size_t spare_pages)
{
    const PagePool *pool = &resources->pages;
    Sequence *sequence = &stream->sequence;
    bool is_waiting = stream->state == STREAM_WAITING;
    size_t reached = larger(stream->furthest, sequence->length);
    Placement placement;
    Extension extension = {
        .adapter = sequence->adapter,
        .position = sequence->length,
        .tokens = sequence->tokens.items + sequence->length,
        .count = sequence->tokens.count - sequence->length,
        .output_count = sequence->tokens.count - stream->next_output,
        .spare_pages = spare_pages,
        .page_keys = is_waiting ? &stream->page_keys : NULL,
    };

    Status status = sequence_extend(resources, sequence, &extension, &placement);
    stream->shortage = (Shortage){0};

    if (!failed(status)) {
        stream->cached_tokens += larger(sequence->length, reached) - reached;
        set_state(stream, is_waiting ? STREAM_PREFILL : stream->state);
    } else if (placement.lacking_pages == 0) {
        stream->failure = status;
    } else if (is_waiting) {
        size_t pages = placement.lacking_pages + page_pool_available(pool) - spare_pages;

        stream->shortage = (Shortage){pages, pool->cache.moves, placement.found_pages};
    }
    return placement.lacking_pages;
}

static bool has_pages(Turn *turn, Stream *stream)
{
    Resources *resources = turn->batcher->resources;
    const Sequence *sequence = &stream->sequence;

    /* Fifteen of sixteen decoded tokens go into a page that the stream has. */
    if (stream->state == STREAM_DECODE &&
        sequence->tokens.count <= sequence->pages.count * resources->pages.page_tokens) {
        return true;
    }

    /* A newcomer leaves a page for each stream ahead, or it would be preempted at once. */
    size_t spare_pages = stream_is_running(stream) ? 0 : turn->seats;

    for (;;) {
        size_t lacking = known_lack(&resources->pages, stream, spare_pages);
        if (lacking <= turn->pages_behind) {
            lacking = try_to_extend(resources, stream, spare_pages);
        }

        if (lacking == 0) {
            return !failed(stream->failure);
        }
        if (lacking > turn->pages_behind) {
            size_t obtainable = spare_pages + turn->pages_ahead + turn->pages_behind;

            turn->pages_are_awaited |= lacking <= obtainable;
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
    if (stream->is_paused || (!is_decoding && turn->budget == 0)) {
        turn->seats++;
        return nothing;
    }
    if (!has_pages(turn, stream)) {
        return nothing;
    }
    return is_decoding ? (Work){stream, .count = 1, .output_count = 1} : take_chunk(turn, stream);
}

/* Call once for each stream that the turn has looked at, in their order. */
static void note_progress(Turn *turn, Stream *stream)
{
    struct StreamList *started = &turn->batcher->started;

    if (!stream->has_started && !stream_is_running(stream) && !stream->sequence.holds_adapter) {
        turn->patience -= turn->patience > 0;
        return;
    }

    if (!stream->has_started && turn->last_started != NULL) {
        TAILQ_INSERT_AFTER(started, turn->last_started, stream, started_link);
    } else if (!stream->has_started) {
        TAILQ_INSERT_HEAD(started, stream, started_link);
    }
    stream->has_started = true;
    turn->last_started = stream;
}

static bool is_ahead(const Stream *first, const Stream *second)
{
    return first->place != second->place ? first->place < second->place
                                         : first->serial < second->serial;
}

/*
 * The next in line, while the turn has patience. After that only those that have started, and one
 * more stretch of the line, which moves on with each turn so that every stream is seen.
 */
static Stream *next_to_look_at(Turn *turn, Stream *stream)
{
    Batcher *batcher = turn->batcher;
    Stream *next = TAILQ_NEXT(stream, link);
    Stream *next_started = turn->last_started != NULL ? TAILQ_NEXT(turn->last_started, started_link)
                                                      : TAILQ_FIRST(&batcher->started);

    if (turn->pages_are_awaited) {
        return next_started;
    }
    if (turn->patience > 0) {
        batcher->bookmark = next != NULL ? TAILQ_NEXT(next, link) : NULL;
        return next;
    }

    Stream *resumed =
        turn->bookmark != NULL && is_ahead(stream, turn->bookmark) ? turn->bookmark : next;
    if (turn->has_resumed || resumed == NULL ||
        (next_started != NULL && is_ahead(next_started, resumed))) {
        return next_started;
    }

    turn->has_resumed = true;
    turn->patience = batcher->limits.rows;
    batcher->bookmark = TAILQ_NEXT(resumed, link);
    return resumed;
}

static size_t fill_batch(Batcher *batcher, size_t patience, Work *work)
{
    Turn turn = begin_turn(batcher);
    size_t rows = 0;

    turn.patience = patience;
    turn.bookmark = batcher->bookmark;

    for (Stream *stream = TAILQ_FIRST(&batcher->streams);
         stream != NULL && turn.seats < batcher->limits.rows;
         stream = next_to_look_at(&turn, stream)) {
        turn.pages_behind -= stream->sequence.pages.count;
        Work own = schedule(&turn, stream);
        turn.pages_ahead += stream->sequence.pages.count;
        note_progress(&turn, stream);

        if (own.count > 0 || failed(stream->failure)) {
            work[rows++] = own;
            turn.seats++;
        }
    }
    return rows;
}

size_t batcher_next(Batcher *batcher, Work *work)
{
    size_t rows = fill_batch(batcher, batcher->limits.rows, work);

    /* With no batch to run there is no next turn, and nobody is held up by a longer search. */
    return rows > 0 ? rows : fill_batch(batcher, SIZE_MAX, work);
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

    TAILQ_FOREACH (stream, &batcher->started, started_link) {
        count += stream_is_running(stream);
    }
    return count;
}
