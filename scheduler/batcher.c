#include "scheduler/batcher.h"

#include "common/sizes.h"
#include "scheduler/preemption.h"
#include "scheduler/prefill.h"
#include "scheduler/rotation.h"

/* The making of one batch. Shared pages and adapters count once for each stream. */
typedef struct {
    Batcher *batcher;
    Walk walk;
    Prefill prefill;
    Work *work;
    size_t work_count;
    size_t decoding; /* Streams that were in decode when it began. */

    size_t seats; /* Rows that are taken, or kept for streams that are paused or about to start. */
    size_t deferred_prompts; /* Those that the budget of tokens had no room for. */

    /* Held by the streams that it has seen, and by those that it has not. */
    size_t pages_ahead;
    size_t pages_behind;
    size_t adapter_bytes; /* Held by any stream. */

    /* A stream ahead is waiting for it, so later ones must take no more. */
    bool pages_are_awaited;
    bool memory_is_awaited;
    size_t blocked_streams; /* The waiting streams of the shares that may take no pages. */
    bool has_no_victims;    /* A stream that fits its share found too few, as later ones would. */
} Turn;

void batcher_init(Batcher *batcher, Resources *resources, BatchLimits limits)
{
    limits.rows = smaller(limits.rows, limits.tokens);
    *batcher = (Batcher){resources, limits};
    queue_init(&batcher->queue);
}

void batcher_add(Batcher *batcher, Stream *stream)
{
    queue_add(&batcher->queue, stream);
    stream->next_output = stream->scores_prompt ? 0 : tokens_count(&stream->sequence.tokens) - 1;
}

void batcher_remove(Batcher *batcher, Stream *stream)
{
    if (batcher->bookmark == stream) {
        batcher->bookmark = TAILQ_NEXT(stream, link);
    }
    queue_remove(&batcher->queue, stream);

    sequence_clear(batcher->resources, &stream->sequence);
}

void batcher_advance(Batcher *batcher, Stream *stream, size_t count)
{
    Sequence *sequence = &stream->sequence;

    sequence_advance(batcher->resources, sequence, count);
    stream->next_output = larger(stream->next_output, sequence->length);
    if (stream->state != STREAM_DECODE && sequence->length == tokens_count(&sequence->tokens)) {
        queue_set_state(&batcher->queue, stream, STREAM_DECODE);
    }
}

static void preempt(Turn *turn, Stream *victim)
{
    Batcher *batcher = turn->batcher;

    *(walk_has_seen(&turn->walk, victim) ? &turn->pages_ahead : &turn->pages_behind) -=
        victim->sequence.pages.count;
    victim->furthest = larger(victim->furthest, victim->sequence.length);
    victim->awaited_page = victim->borrowed_pages = 0;
    sequence_truncate(batcher->resources, &victim->sequence, 0);
    id_list_free(&victim->sequence.pages);
    stream_count_pages(victim);
    queue_set_state(&batcher->queue, victim, STREAM_WAITING);
    batcher->preemptions++;

    /* It may have a decode row in this batch already. */
    for (size_t index = 0; index < turn->work_count; index++) {
        if (turn->work[index].stream == victim && turn->work[index].count > 0) {
            turn->work[index] = turn->work[--turn->work_count];
        }
    }
}

/* For a stream that lacks `what`. */
static void note_lack(Turn *turn, Stream *stream, bool is_shut_out, const char *what)
{
    double now = turn->batcher->queue.now;

    stream->shut_out_since = stream->is_shut_out ? stream->shut_out_since : now;
    stream->is_shut_out = is_shut_out;
    if (is_shut_out && now - stream->shut_out_since > MAX_SHUT_OUT_SECONDS) {
        stream->failure = failure(STATUS_RESOURCE_EXHAUSTED,
                                  "Step sequences have held the %s that it needs for %g s", what,
                                  MAX_SHUT_OUT_SECONDS);
    }
}

static size_t held_bytes(const Stream *stream)
{
    const AdapterVersion *adapter = stream->sequence.adapter;

    return stream->sequence.holds_adapter && adapter->pins == 0 ? adapter->content.size_bytes : 0;
}

static void begin_turn(Batcher *batcher, Work *work, Turn *turn)
{
    const BatchLimits *limits = &batcher->limits;
    Stream *stream = NULL;

    *turn = (Turn){batcher, .work = work};
    walk_begin(&batcher->queue, &turn->walk);

    TAILQ_FOREACH (stream, &batcher->queue.started, started_link) {
        stream_count_pages(stream);
        turn->decoding += stream->state == STREAM_DECODE;
        turn->pages_behind += stream->sequence.pages.count;
        turn->adapter_bytes += held_bytes(stream);
    }

    /* One row and one token of the pass are reserved for prefill. */
    size_t decoding = smaller(turn->decoding, limits->rows - 1);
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
        stream->is_shut_out = false;
        return true;
    }
    stream->failure = residency_check_size(memory, size, 0);
    if (!failed(stream->failure)) {
        turn->memory_is_awaited = size <= residency_room(memory) + turn->adapter_bytes;
        turn->batcher->is_short = true;
        note_lack(turn, stream, !turn->memory_is_awaited, "adapter memory");
    }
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

static size_t count_borrowed_pages(const PagePool *pool, const IdList *pages)
{
    size_t count = 0;

    while (count < pages->count && pool->users[pages->items[count]] > 1) {
        count++;
    }
    return count;
}

/* Gives how many pages it lacks. A stream never rewinds, so it never has a page to copy. */
static size_t try_to_extend(Batcher *batcher, Stream *stream, size_t spare_pages)
{
    Resources *resources = batcher->resources;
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
        if (is_waiting) {
            queue_set_state(&batcher->queue, stream, STREAM_PREFILL);
            stream->borrowed_pages = count_borrowed_pages(pool, &sequence->pages);
        }
    } else if (placement.lacking_pages == 0) {
        stream->failure = status;
    } else if (is_waiting) {
        size_t pages = placement.lacking_pages + page_pool_available(pool) - spare_pages;

        stream->shortage = (Shortage){pages, pool->cache.moves, placement.found_pages};
        id_list_free(&sequence->pages); /* Only a running stream keeps a page table. */
    }
    return placement.lacking_pages;
}

/* What its share will have, once the stream has pages for all its tokens. */
static size_t share_pages_with(const Turn *turn, const Stream *stream)
{
    const PagePool *pool = &turn->batcher->resources->pages;

    size_t needed = page_pool_pages_for(pool, tokens_count(&stream->sequence.tokens));

    return stream->share->pages + needed - smaller(needed, stream->sequence.pages.count);
}

/* Whether the stream fits its share's equal part of the pool. */
static bool fits_share(const Turn *turn, const Stream *stream)
{
    const Batcher *batcher = turn->batcher;

    return share_pages_with(turn, stream) <=
           batcher->resources->pages.total / batcher->queue.share_count;
}

/* Later streams of its share take no pages in this turn. */
static void block_share(Turn *turn, Share *share)
{
    if (share->blocked_walk != turn->walk.number) {
        share->blocked_walk = turn->walk.number;
        turn->blocked_streams += share->count - share->running_count;
    }
}

static void wait_for_pages(Turn *turn, Stream *stream, size_t lacking, size_t spare_pages)
{
    Batcher *batcher = turn->batcher;
    const PagePool *pool = &batcher->resources->pages;
    size_t needed = page_pool_pages_for(pool, tokens_count(&stream->sequence.tokens));
    bool is_shut_out = lacking > spare_pages + turn->pages_ahead + turn->pages_behind;

    note_lack(turn, stream, is_shut_out, "KV pages");
    if (is_shut_out) {
        batcher->is_owed_pages |= needed <= pool->total / 2;
        return;
    }
    turn->pages_are_awaited = true;
    turn->has_no_victims |= fits_share(turn, stream);
    block_share(turn, stream->share);
}

/* NULL unless preempting can give the stream all that it lacks. */
static Stream *find_victim(Turn *turn, const Stream *stream, size_t lacking)
{
    if (lacking > turn->pages_ahead + turn->pages_behind ||
        (turn->has_no_victims && !stream_is_running(stream))) {
        return NULL;
    }

    PageClaim claim = {&turn->walk, stream, share_pages_with(turn, stream), turn->pages_ahead == 0};
    Victims victims = preemption_find_victims(&claim);
    return lacking <= victims.pages ? victims.next : NULL;
}

static bool has_pages(Turn *turn, Stream *stream)
{
    Resources *resources = turn->batcher->resources;
    const Sequence *sequence = &stream->sequence;

    /* Fifteen of sixteen decoded tokens go into a page that the stream has. */
    if (stream->state == STREAM_DECODE &&
        sequence->length < sequence->pages.count * resources->pages.page_tokens) {
        return true;
    }

    /* A newcomer leaves a page for each stream ahead, or it would be preempted at once. */
    size_t spare_pages = stream_is_running(stream) ? 0 : turn->seats;

    for (;;) {
        size_t lacking = known_lack(&resources->pages, stream, spare_pages);

        lacking = lacking > 0 ? lacking : try_to_extend(turn->batcher, stream, spare_pages);
        if (lacking == 0) {
            stream->is_shut_out = false;
            return !failed(stream->failure);
        }

        Stream *victim = find_victim(turn, stream, lacking);
        turn->batcher->is_short = true;
        if (victim == NULL) {
            wait_for_pages(turn, stream, lacking, spare_pages);
            return false;
        }
        preempt(turn, victim);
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

/* Whether a waiting stream may start although an earlier one waits for pages. */
static bool may_overtake(const Turn *turn, const Stream *stream)
{
    return stream->share->blocked_walk != turn->walk.number && fits_share(turn, stream);
}

static void schedule(Turn *turn, Stream *stream)
{
    if (turn->pages_are_awaited && !stream_is_running(stream) && !may_overtake(turn, stream)) {
        block_share(turn, stream->share);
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
    stream_count_pages(stream);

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

/* The order no longer matters once no stream can start, and every running one has a row. */
static bool is_order_settled(const Turn *turn)
{
    const Queue *queue = &turn->batcher->queue;

    return turn->pages_are_awaited && queue->running_count <= turn->batcher->limits.rows &&
           queue->count - queue->running_count <= turn->blocked_streams;
}

/* Until it has met `patience` streams that get no row. */
static void serve_in_order(Turn *turn, size_t patience)
{
    while (patience > 0 && has_free_row(turn) && !is_order_settled(turn)) {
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

    batcher->is_short = batcher->is_owed_pages = false;
    begin_turn(batcher, work, &turn);
    serve_in_order(&turn, patience);
    if (turn.walk.first_unseen != NULL) {
        serve_started(&turn);
        serve_beyond_blocked(&turn);
    }
    if (!has_free_row(&turn) && turn.decoding > turn.work_count) {
        rotation_deal_rows(&turn.walk, batcher->resources, work, turn.work_count);
    }
    return turn.work_count + prefill_divide(&turn.prefill, work + turn.work_count);
}

size_t batcher_next(Batcher *batcher, double now, Work *work)
{
    batcher->queue.now = now;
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
    preempt(&turn, preemption_find_victims(&(PageClaim){&turn.walk, .is_first = true}).next);
    return true;
}
