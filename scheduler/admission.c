#include "scheduler/admission.h"

#include "common/sizes.h"
#include "scheduler/preemption.h"

void admission_preempt(Turn *turn, Stream *victim)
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
        turn->adapter_bytes += stream_adapter_bytes(stream);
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

bool admission_take_adapter(Turn *turn, Stream *stream)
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
    turn->used_rows += adapter->residence == ADAPTER_RETURNING;
    return adapter->residence == ADAPTER_RESIDENT;
}

/* What a waiting stream still lacks, if nothing has changed but the count of available pages. */
static size_t known_lack(const PagePool *pool, const Stream *stream, size_t spare_pages)
{
    const Deficit *deficit = &stream->deficit;
    const Digest *keys = (const Digest *)stream->page_keys->data;
    size_t needed = deficit->pages + spare_pages;

    if (deficit->pages == 0 || deficit->cache_moves != pool->cache.moves) {
        return 0;
    }
    if (deficit->found_pages < stream->page_keys->size / sizeof *keys &&
        prefix_cache_find(&pool->cache, &keys[deficit->found_pages], &(uint32_t){0})) {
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
    stream->deficit = (Deficit){0};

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

        stream->deficit = (Deficit){pages, pool->cache.moves, placement.found_pages};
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

bool admission_take_pages(Turn *turn, Stream *stream)
{
    Resources *resources = turn->batcher->resources;

    /* A newcomer leaves a page for each stream ahead, or it would be preempted at once. */
    size_t spare_pages = stream_is_running(stream) ? 0 : turn->used_rows;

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
        admission_preempt(turn, victim);
    }
}

bool admission_awaits_other_prompt(const Turn *turn, Stream *stream)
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

bool admission_may_overtake(Turn *turn, const Stream *stream)
{
    if (!fits_share(turn, stream)) {
        block_share(turn, stream->share);
    }
    return stream->share->blocked_walk != turn->walk.number;
}
