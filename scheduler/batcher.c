#include "scheduler/batcher.h"

#include "common/sizes.h"
#include "scheduler/prefill.h"

/* The making of one batch. Shared pages and adapters count once for each stream. */
typedef struct {
    Batcher *batcher;
    Walk walk;
    Prefill prefill;
    Work *work;
    size_t work_count;

    size_t seats; /* Rows that are taken, or kept for streams that are paused or about to start. */
    size_t deferred_prompts; /* Those that the budget of tokens had no room for. */

    /* Held by the streams that it has seen, and by those that it has not. */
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
    queue_init(&batcher->queue);
}

static void set_state(Stream *stream, StreamState state)
{
    AdapterVersion *adapter = stream->sequence.adapter;

    if (adapter != NULL) {
        adapter->waiting_streams -= stream->state == STREAM_WAITING;
        adapter->waiting_streams += state == STREAM_WAITING;
    }
    stream->share->running_count -= stream_is_running(stream);
    stream->state = state;
    stream->share->running_count += stream_is_running(stream);
}

void batcher_add(Batcher *batcher, Stream *stream)
{
    queue_add(&batcher->queue, stream);
    set_state(stream, STREAM_WAITING);
    stream->next_output = stream->scores_prompt ? 0 : tokens_count(&stream->sequence.tokens) - 1;
}

void batcher_remove(Batcher *batcher, Stream *stream)
{
    if (batcher->bookmark == stream) {
        batcher->bookmark = TAILQ_NEXT(stream, link);
    }
    set_state(stream, STREAM_OUTSIDE);
    queue_remove(&batcher->queue, stream);

    sequence_clear(batcher->resources, &stream->sequence);
}

void batcher_advance(Batcher *batcher, Stream *stream, size_t count)
{
    Sequence *sequence = &stream->sequence;

    sequence_advance(batcher->resources, sequence, count);
    stream->next_output = larger(stream->next_output, sequence->length);
    if (sequence->length == tokens_count(&sequence->tokens)) {
        stream->state = STREAM_DECODE;
    }
}

/* Some stream that it has not seen must be running. */
static void preempt_one(Turn *turn)
{
    Stream *victim = walk_find_victim(&turn->walk);

    turn->pages_behind -= victim->sequence.pages.count;
    victim->furthest = larger(victim->furthest, victim->sequence.length);
    victim->awaited_page = 0;
    sequence_truncate(turn->batcher->resources, &victim->sequence, 0);
    id_list_free(&victim->sequence.pages);
    set_state(victim, STREAM_WAITING);
    turn->batcher->preemptions++;
}

static size_t held_bytes(const Stream *stream)
{
    const AdapterVersion *adapter = stream->sequence.adapter;

    return stream->sequence.holds_adapter && adapter->pins == 0 ? adapter->content.size_bytes : 0;
}

static void begin_turn(Batcher *batcher, Work *work, Turn *turn)
{
    const BatchLimits *limits = &batcher->limits;
    const Stream *stream = NULL;
    size_t decoding = 0;

    *turn = (Turn){batcher, .work = work};
    walk_begin(&batcher->queue, &turn->walk);

    TAILQ_FOREACH (stream, &batcher->queue.started, started_link) {
        decoding += stream->state == STREAM_DECODE;
        turn->pages_behind += stream->sequence.pages.count;
        turn->adapter_bytes += held_bytes(stream);
    }

    /* A prompt takes a row itself, so one fewer decodes beside it. That leaves it a token. */
    decoding = smaller(decoding, limits->rows - 1);
    prefill_begin(&turn->prefill, &batcher->resources->pages,
                  smaller(limits->prompt_tokens, limits->tokens - decoding),
                  limits->outputs - smaller(limits->rows, batcher->queue.count));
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
    const Digest *keys = (const Digest *)stream->page_keys->data;
    size_t needed = shortage->pages + spare_pages;

    if (shortage->pages == 0 || shortage->cache_moves != pool->cache.moves) {
        return 0;
    }
    if (shortage->found_pages < stream->page_keys->size / sizeof *keys &&
        prefix_cache_find(&pool->cache, &keys[shortage->found_pages], &(uint32_t){0})) {
        return 0;
    }
    return needed - smaller(needed, page_pool_available(pool));
}

/* All the tokens that it has yet to compute. */
static Extension extension_of(Stream *stream)
{
    const Sequence *sequence = &stream->sequence;

    return (Extension){
        .adapter = sequence->adapter,
        .position = sequence->length,
        .count = tokens_count(&sequence->tokens) - sequence->length,
        .output_count = tokens_count(&sequence->tokens) - stream->next_output,
        .scope = sequence->scope,
        .page_keys = stream->state == STREAM_WAITING ? stream->page_keys : NULL,
    };
}

/* Gives how many pages it lacks. A stream never rewinds, so it never has a page to copy. */
static size_t try_to_extend(Resources *resources, Stream *stream, size_t spare_pages)
{
    const PagePool *pool = &resources->pages;
    Sequence *sequence = &stream->sequence;
    bool is_waiting = stream->state == STREAM_WAITING;
    size_t reached = larger(stream->furthest, sequence->length);
    Extension extension = extension_of(stream);
    Placement placement;

    extension.spare_pages = spare_pages;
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
        id_list_free(&sequence->pages); /* Only a running stream keeps a page table. */
    }
    return placement.lacking_pages;
}

static bool has_pages(Turn *turn, Stream *stream)
{
    Resources *resources = turn->batcher->resources;
    const Sequence *sequence = &stream->sequence;

    /* Fifteen of sixteen decoded tokens go into a page that the stream has. */
    if (stream->state == STREAM_DECODE &&
        tokens_count(&sequence->tokens) <= sequence->pages.count * resources->pages.page_tokens) {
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
        preempt_one(turn);
    }
}

/* Whether a prompt ahead of it is about to compute the first page that the cache lacks for it. */
static bool awaits_other_prompt(const Turn *turn, Stream *stream)
{
    if (stream->state != STREAM_WAITING || turn->prefill.wanted_tokens == 0) {
        return false;
    }

    Extension extension = extension_of(stream);
    Digest key;
    return sequence_find_uncached(turn->prefill.pool, &stream->sequence, &extension,
                                  &stream->awaited_page, &key) &&
           prefill_computes_page(&turn->prefill, &key);
}

static void schedule_prompt(Turn *turn, Stream *stream)
{
    if (prefill_has_room(&turn->prefill, stream)) {
        if (has_adapter(turn, stream) && !awaits_other_prompt(turn, stream) &&
            has_pages(turn, stream)) {
            prefill_add(&turn->prefill, stream);
            turn->seats++;
        }
        return;
    }

    /* It will soon have a row, so an evicted adapter can start to come back. */
    if (turn->seats + turn->deferred_prompts++ < turn->batcher->limits.rows) {
        has_adapter(turn, stream);
    }
}

static void add_work(Turn *turn, Work work)
{
    turn->work[turn->work_count++] = work;
    turn->seats++;
}

static void schedule(Turn *turn, Stream *stream)
{
    if (turn->pages_are_awaited && !stream_is_running(stream)) {
        return;
    }

    if (stream->is_paused) {
        turn->seats++;
    } else if (stream->state != STREAM_DECODE) {
        schedule_prompt(turn, stream);
    } else if (has_pages(turn, stream)) {
        add_work(turn, (Work){stream, .count = 1, .output_count = 1});
    }
}

/* Gives the stream what it can have in this turn, and says whether that took a row. */
static bool serve(Turn *turn, Stream *stream)
{
    size_t seats = turn->seats;

    walk_mark_seen(&turn->walk, stream);
    turn->pages_behind -= stream->sequence.pages.count;
    schedule(turn, stream);
    turn->pages_ahead += stream->sequence.pages.count;

    if (stream_is_running(stream) || stream->sequence.holds_adapter) {
        queue_note_start(&turn->batcher->queue, stream);
    }
    if (failed(stream->failure)) {
        add_work(turn, (Work){stream});
    }
    return turn->seats > seats;
}

static bool has_free_row(const Turn *turn)
{
    return turn->seats < turn->batcher->limits.rows;
}

/* Until it has met `patience` streams that get no row. */
static void serve_in_order(Turn *turn, size_t patience)
{
    while (patience > 0 && has_free_row(turn) && !turn->pages_are_awaited) {
        Stream *stream = walk_next(&turn->walk);
        if (stream == NULL) {
            return;
        }
        patience -= !serve(turn, stream);
    }
}

static void serve_started(Turn *turn)
{
    for (Stream *stream = TAILQ_FIRST(&turn->batcher->queue.started);
         stream != NULL && has_free_row(turn); stream = TAILQ_NEXT(stream, started_link)) {
        if (!walk_has_seen(&turn->walk, stream)) {
            serve(turn, stream);
        }
    }
}

/* One more stretch of the line, which moves on with each turn so that every stream is seen. */
static void serve_beyond_blocked(Turn *turn)
{
    Batcher *batcher = turn->batcher;
    Stream *stream = batcher->bookmark != NULL ? batcher->bookmark : turn->walk.first_unseen;
    size_t patience = batcher->limits.rows;

    for (; stream != NULL && patience > 0 && has_free_row(turn) && !turn->pages_are_awaited &&
           turn->prefill.wanted_tokens < turn->prefill.budget;
         stream = TAILQ_NEXT(stream, link)) {
        if (!walk_has_seen(&turn->walk, stream)) {
            patience -= !serve(turn, stream);
        }
    }
    batcher->bookmark = stream;
}

static size_t fill_batch(Batcher *batcher, size_t patience, Work *work)
{
    Turn turn;

    begin_turn(batcher, work, &turn);
    serve_in_order(&turn, patience);
    if (turn.walk.first_unseen != NULL) {
        serve_started(&turn);
        serve_beyond_blocked(&turn);
    }
    return turn.work_count + prefill_divide(&turn.prefill, work + turn.work_count);
}

size_t batcher_next(Batcher *batcher, Work *work)
{
    size_t rows = fill_batch(batcher, batcher->limits.rows, work);

    /* With no batch to run there is no next turn, and nobody is held up by a longer search. */
    return rows > 0 ? rows : fill_batch(batcher, SIZE_MAX, work);
}

bool batcher_yield_pages(Batcher *batcher, size_t lacking_pages)
{
    Turn turn;

    begin_turn(batcher, NULL, &turn);
    if (turn.pages_behind < batcher->resources->pages.total / 2 + lacking_pages) {
        return false;
    }
    preempt_one(&turn);
    return true;
}

size_t batcher_running(const Batcher *batcher)
{
    const Stream *stream = NULL;
    size_t count = 0;

    TAILQ_FOREACH (stream, &batcher->queue.started, started_link) {
        count += stream_is_running(stream);
    }
    return count;
}
