#include "scheduler/admission.h"

#include "common/sizes.h"
#include "scheduler/preemption.h"

void admission_preempt(Schedule *schedule, Stream *victim)
{
    Batcher *batcher = schedule->batcher;

    *(iterator_has_visited(&schedule->iterator, victim) ? &schedule->pages_ahead
                                                        : &schedule->pages_behind) -=
        sequence_page_count(&victim->sequence);
    victim->peak_length = larger(victim->peak_length, victim->sequence.length);
    victim->awaited_page = victim->borrowed_pages = 0;
    sequence_truncate(batcher->resources, &victim->sequence, 0);
    stream_count_pages(victim);
    queue_set_state(&batcher->queue, victim, STREAM_WAITING);
    batcher->preemptions++;

    /* The victim may already have a decode row in this batch. */
    for (size_t index = 0; index < schedule->work_count; index++) {
        if (schedule->work[index].stream == victim && schedule->work[index].count > 0) {
            schedule->work[index] = schedule->work[--schedule->work_count];
        }
    }
}

/* Records that the stream waits for `what`, and fails it if it has been starved for too long. */
static void note_waiting(Schedule *schedule, Stream *stream, bool is_starved, const char *what)
{
    double now = schedule->batcher->queue.now;

    stream->starved_since = stream->is_starved ? stream->starved_since : now;
    stream->is_starved = is_starved;
    if (is_starved && now - stream->starved_since > MAX_STARVED_SECONDS) {
        stream->failure = failure(STATUS_RESOURCE_EXHAUSTED,
                                  "Step sequences have held the %s that it needs for %g s", what,
                                  MAX_STARVED_SECONDS);
    }
}

static bool hold_adapter(Schedule *schedule, Stream *stream)
{
    Resources *resources = schedule->batcher->resources;
    const Residency *memory = &resources->adapters.memory;
    const AdapterVersion *adapter = stream->sequence.adapter;
    size_t size = adapter->content.size_bytes;
    bool is_evicted = adapter->residence == ADAPTER_EVICTED;

    if (schedule->memory_is_awaited && (is_evicted || adapter_is_evictable(adapter))) {
        return false;
    }

    if (!failed(sequence_hold_adapter(resources, &stream->sequence, 0))) {
        schedule->adapter_bytes += stream_adapter_bytes(stream);
        stream->is_starved = false;
        return true;
    }
    stream->failure = residency_check_size(memory, size, 0);
    if (!failed(stream->failure)) {
        schedule->memory_is_awaited = size <= residency_room(memory) + schedule->adapter_bytes;
        schedule->batcher->lacks_resources = true;
        note_waiting(schedule, stream, !schedule->memory_is_awaited, "adapter memory");
    }
    return false;
}

bool admission_take_adapter(Schedule *schedule, Stream *stream)
{
    const AdapterVersion *adapter = stream->sequence.adapter;

    if (adapter == NULL) {
        return true;
    }
    if (!stream->sequence.holds_adapter && !hold_adapter(schedule, stream)) {
        return false;
    }

    if (adapter->residence == ADAPTER_EVICTED) {
        stream->failure = adapter->failure;
    }
    schedule->used_rows += adapter->residence == ADAPTER_SWAPPING_IN;
    return adapter->residence == ADAPTER_RESIDENT;
}

/*
 * Returns how many pages a waiting stream lacks, from its last failed attempt and without a search
 * of the cache. Returns 0 if that attempt is out of date, or if the stream may now fit.
 */
static size_t known_lacking_pages(const PagePool *pool, const Stream *stream, size_t spare_pages)
{
    const Deficit *deficit = &stream->deficit;
    const Digest *keys = (const Digest *)stream->page_keys->data;
    size_t needed = deficit->pages + spare_pages;

    if (deficit->pages == 0 || deficit->idle_changes != pool->cache.idle_changes) {
        return 0;
    }
    if (deficit->found_pages < stream->page_keys->size / sizeof *keys &&
        prefix_cache_find(&pool->cache, &keys[deficit->found_pages], &(uint32_t){0})) {
        return 0;
    }
    return needed - smaller(needed, page_pool_available(pool));
}

/* Describes all the tokens that the stream has yet to compute. */
static Extension extension_of(Stream *stream)
{
    const Sequence *sequence = &stream->sequence;

    return (Extension){
        .adapter = sequence->adapter,
        .position = sequence->length,
        .count = tokens_count(&sequence->tokens) - sequence->length,
        .output_count = tokens_count(&sequence->tokens) - stream_first_wanted(stream),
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

/* Returns the most pages that the stream holds until its tokens are all computed. */
static size_t peak_pages(const Batcher *batcher, const Stream *stream)
{
    return sequence_peak_pages(&batcher->resources->pages, tokens_count(&stream->sequence.tokens),
                               stream->state == STREAM_DECODE ? 1 : batcher->limits.prompt_tokens);
}

/*
 * Takes pages for all of the stream's tokens, or returns how many are lacking. A stream never
 * rewinds, so it never has a page to copy.
 */
static size_t try_to_extend(Batcher *batcher, Stream *stream, size_t spare_pages)
{
    Resources *resources = batcher->resources;
    const PagePool *pool = &resources->pages;
    Sequence *sequence = &stream->sequence;
    bool is_waiting = stream->state == STREAM_WAITING;
    size_t reached = larger(stream->peak_length, sequence->length);
    Extension extension = extension_of(stream);
    Placement placement;

    extension.spare_pages = spare_pages;
    extension.chunk = batcher->limits.prompt_tokens;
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

        stream->deficit = (Deficit){pages, pool->cache.idle_changes, placement.found_pages};
        sequence_truncate(resources, sequence, 0); /* Only a running stream keeps a page table. */
    }
    return placement.lacking_pages;
}

/* The pages that the stream's share will have, once the stream has pages for all its tokens. */
static size_t share_pages_with(const Schedule *schedule, const Stream *stream)
{
    size_t needed = peak_pages(schedule->batcher, stream);

    return stream->share->pages + needed - smaller(needed, sequence_page_count(&stream->sequence));
}

/* Whether the stream fits its share's equal part of the pool. */
static bool fits_share(const Schedule *schedule, const Stream *stream)
{
    const Batcher *batcher = schedule->batcher;

    return share_pages_with(schedule, stream) <=
           batcher->resources->pages.total / batcher->queue.share_count;
}

/* Keeps the share's waiting streams from taking pages in the rest of this batch. */
static void block_share(Schedule *schedule, Share *share)
{
    if (share->blocked_iteration != schedule->iterator.iteration) {
        share->blocked_iteration = schedule->iterator.iteration;
        schedule->blocked_streams += share->count - share->running_count;
    }
}

static void wait_for_pages(Schedule *schedule, Stream *stream, size_t lacking, size_t spare_pages)
{
    Batcher *batcher = schedule->batcher;
    const PagePool *pool = &batcher->resources->pages;
    size_t needed = peak_pages(batcher, stream);
    bool is_starved = lacking > spare_pages + schedule->pages_ahead + schedule->pages_behind;

    note_waiting(schedule, stream, is_starved, "KV pages");
    if (is_starved) {
        batcher->needs_pages_from_steps |= needed <= pool->total / 2;
        return;
    }
    schedule->pages_are_awaited = true;
    schedule->has_no_victims |= fits_share(schedule, stream);
    block_share(schedule, stream->share);
}

/* Returns the stream to preempt next, or NULL if preemption cannot free `lacking` pages. */
static Stream *find_victim(Schedule *schedule, const Stream *stream, size_t lacking)
{
    if (lacking > schedule->pages_ahead + schedule->pages_behind ||
        (schedule->has_no_victims && !stream_is_running(stream))) {
        return NULL;
    }

    PageRequest request = {&schedule->iterator, stream, share_pages_with(schedule, stream),
                           schedule->pages_ahead == 0};
    Victims victims = preemption_find_victims(&request);
    return lacking <= victims.pages ? victims.next : NULL;
}

bool admission_take_pages(Schedule *schedule, Stream *stream)
{
    Resources *resources = schedule->batcher->resources;

    /* A new stream leaves each row ahead of it its next pages, or it would be preempted at once. */
    size_t spare_pages =
        stream_is_running(stream) ? 0 : schedule->used_rows * page_pool_tables(&resources->pages);

    for (;;) {
        size_t lacking = known_lacking_pages(&resources->pages, stream, spare_pages);

        lacking = lacking > 0 ? lacking : try_to_extend(schedule->batcher, stream, spare_pages);
        if (lacking == 0) {
            stream->is_starved = false;
            return !failed(stream->failure);
        }

        Stream *victim = find_victim(schedule, stream, lacking);
        schedule->batcher->lacks_resources = true;
        if (victim == NULL) {
            wait_for_pages(schedule, stream, lacking, spare_pages);
            return false;
        }
        admission_preempt(schedule, victim);
    }
}

bool admission_awaits_other_prompt(const Schedule *schedule, Stream *stream)
{
    if (stream->state != STREAM_WAITING || schedule->prefill.wanted_tokens == 0) {
        return false;
    }

    Extension extension = extension_of(stream);
    Digest key;
    return sequence_find_uncached(schedule->prefill.pool, &stream->sequence, &extension,
                                  &stream->awaited_page, &key) &&
           prefill_computes_page(&schedule->prefill, &key);
}

bool admission_may_overtake(Schedule *schedule, const Stream *stream)
{
    if (!fits_share(schedule, stream)) {
        block_share(schedule, stream->share);
    }
    return stream->share->blocked_iteration != schedule->iterator.iteration;
}
