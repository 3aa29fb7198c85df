#undef NDEBUG /* The caller's build decides whether the checks run. */

#include "scheduler/invariants.h"

#include <assert.h>
#include <search.h>

static void check_used(const PagePool *pool, const IdList *pages, size_t first)
{
    assert(first <= pages->count);
    for (size_t index = first; index < pages->count; index++) {
        assert(pool->users[pages->items[index]] > 0);
    }
}

bool sequence_can_compute(const PagePool *pool, const Sequence *sequence, size_t count)
{
    size_t end = page_pool_pages_for(pool, sequence->length + count);

    /* sequence_begin_row checks the states itself, and then moves them to where the pass ends. */
    bool has_start =
        sequence->states.is_in_pass || sequence_can_resume(pool, sequence, sequence->length);

    return has_start && end <= sequence->pages.count &&
           end * pool->shape.sliding_tables <= sequence->window.pages.count;
}

bool sequence_is_sound(const Resources *resources, const Sequence *sequence, size_t *held_pages)
{
    const PagePool *pool = &resources->pages;
    const IdList *pages = &sequence->pages;
    const IdList *window = &sequence->window.pages;
    size_t filled = page_pool_pages_for(pool, sequence->length);

    assert(sequence->length <= tokens_count(&sequence->tokens));
    assert(pages->count >= filled && window->count >= filled * pool->shape.sliding_tables);
    assert(window->count <= pages->count * pool->shape.sliding_tables);
    assert(sequence->lease == NULL || sequence->lease->sequence == sequence);

    check_used(pool, pages, 0);
    check_used(pool, window, sequence->window.released);
    if (pages->count > 0 && sequence->adapter != NULL) {
        assert(sequence->holds_adapter && sequence->adapter->holds > 0);
        assert(sequence->adapter->residence == ADAPTER_RESIDENT);
    }

    *held_pages += sequence_page_count(sequence);
    return true;
}

static void check_share(const Share *share)
{
    const Share *next_share = TAILQ_NEXT(share, link);
    const Stream *stream = NULL;
    Share sums = {0};

    TAILQ_FOREACH (stream, &share->streams, share_link) {
        const Stream *next = TAILQ_NEXT(stream, share_link);

        assert(stream->share == share && (next == NULL || stream->sort_key <= next->sort_key));
        sums.count++;
        sums.running_count += stream_is_running(stream);
        sums.pages += stream->counted_pages;
    }
    assert(share->count > 0 && sums.count == share->count);
    assert(sums.running_count == share->running_count && sums.pages == share->pages);
    assert(share->wanted_tokens == 0 &&
           (next_share == NULL || share->sort_key <= next_share->sort_key));
}

static void check_shares(const Queue *queue)
{
    const Share *share = NULL;
    Queue sums = {0};

    TAILQ_FOREACH (share, &queue->shares, link) {
        check_share(share);
        sums.share_count++;
        sums.count += share->count;
        sums.running_count += share->running_count;
    }
    assert(sums.share_count == queue->share_count && sums.count == queue->count);
    assert(sums.running_count == queue->running_count);
}

static void check_decoding(const Queue *queue, size_t count)
{
    const Stream *stream = NULL;

    TAILQ_FOREACH (stream, &queue->decoding, decoding_link) {
        assert(stream->state == STREAM_DECODE);
        count--;
    }
    assert(count == 0);
}

bool batcher_is_sound(const Batcher *batcher, size_t *held_pages)
{
    const Stream *next_started = TAILQ_FIRST(&batcher->queue.started);
    const Stream *stream = NULL;
    size_t decoding = 0;
    size_t count = 0;

    TAILQ_FOREACH (stream, &batcher->queue.streams, link) {
        const Sequence *sequence = &stream->sequence;

        assert(stream->state != STREAM_OUTSIDE);
        assert((stream->state == STREAM_WAITING) == (sequence->pages.count == 0));
        assert(stream->state != STREAM_DECODE ||
               sequence->length + 1 == tokens_count(&sequence->tokens));
        assert(sequence->length <= stream_first_wanted(stream));
        assert(stream->next_output < tokens_count(&sequence->tokens));

        assert(stream->has_started || (sequence->pages.count == 0 && !sequence->holds_adapter));
        assert(stream->has_started == (stream == next_started));
        next_started = stream->has_started ? TAILQ_NEXT(stream, started_link) : next_started;

        sequence_is_sound(batcher->resources, sequence, held_pages);
        decoding += stream->state == STREAM_DECODE;
        count++;
    }
    assert(count == batcher->queue.count && next_started == NULL);
    check_shares(&batcher->queue);
    check_decoding(&batcher->queue, decoding);
    return true;
}

bool owners_are_sound(const Owners *owners, size_t *held_pages)
{
    const OwnedSequence *owned = NULL;
    size_t kept_tokens = 0;
    size_t count = 0;

    TAILQ_FOREACH (owned, &owners->by_age, age_link) {
        sequence_is_sound(owners->resources, &owned->sequence, held_pages);
        kept_tokens += owned->kept_tokens;
        count++;
    }
    assert(count == owners->sequence_count && kept_tokens == owners->kept_tokens);
    return true;
}

static void check_pages(const PagePool *pool, size_t held_pages)
{
    size_t uses = 0;
    size_t unused = 0;

    for (size_t page = 0; page < pool->total; page++) {
        uses += pool->users[page];
        unused += pool->users[page] == 0;
    }
    assert(uses == held_pages);
    assert(unused == page_pool_available(pool));
}

/* Checks one version, and adds it to the counters of `sums`, a scratch AdapterRegistry. */
static void check_version(const void *node, VISIT visit, void *sums)
{
    const AdapterVersion *version = *(AdapterVersion *const *)node;
    AdapterRegistry *registry = sums;
    size_t size = version->content.size_bytes;
    bool is_resident = version->residence == ADAPTER_RESIDENT;

    /* twalk visits an inner node three times. */
    if (visit != postorder && visit != leaf) {
        return;
    }

    assert(version->names > 0 || version->users > 0);
    assert(version->pins <= version->names && version->holds <= version->users);
    assert(version->waiting_streams <= version->users);
    assert((is_resident || version->is_being_copied) == (version->content.weights != NULL));
    assert(!version->is_being_copied || version->residence == ADAPTER_SWAPPING_IN);
    assert(version->is_idle ==
           (is_resident && adapter_is_evictable(version) && version->holds == 0));

    registry->name_count += version->names;
    registry->memory.used += version->residence != ADAPTER_EVICTED ? size : 0;
    registry->memory.pinned += version->pins > 0 ? size : 0;
    registry->memory.idle_size += version->is_idle ? size : 0;
    registry->memory.resident_count += is_resident;
}

static void check_adapters(const AdapterRegistry *registry)
{
    AdapterRegistry sums = {0};

    twalk_r(registry->by_handle, check_version, &sums);
    assert(sums.name_count == registry->name_count);
    assert(sums.memory.used == registry->memory.used);
    assert(sums.memory.pinned == registry->memory.pinned);
    assert(sums.memory.idle_size == registry->memory.idle_size);
    assert(sums.memory.resident_count == registry->memory.resident_count);
}

bool resources_are_sound(const Resources *resources, size_t held_pages)
{
    check_pages(&resources->pages, held_pages);
    check_adapters(&resources->adapters);
    return true;
}
