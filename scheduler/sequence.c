#include "scheduler/sequence.h"

#include <assert.h>
#include <string.h>

#include "common/sizes.h"

/* The key that stands before page `index` of a sequence with these pages; NULL if there is none. */
static const Digest *key_before(const PagePool *pool, const Scope *scope, const uint32_t *pages,
                                size_t index)
{
    return index > 0 ? prefix_cache_key_of(&pool->cache, pages[index - 1]) : &scope->salt;
}

static bool starts_private_pages(const PagePool *pool, const Scope *scope, size_t index)
{
    static const Digest nobody;
    size_t start = index * pool->page_tokens;

    return start <= scope->shared_tokens && scope->shared_tokens < start + pool->page_tokens &&
           !digests_equal(&scope->user, &nobody);
}

static size_t prompt_pages(const PagePool *pool, const Sequence *sequence)
{
    return sequence->tokens.prompt_count / pool->page_tokens;
}

static bool make_key(const PagePool *pool, const Sequence *sequence, const Extension *extension,
                     const Digest *previous, size_t index, Digest *key)
{
    const Scope *scope = &extension->scope;
    size_t size = pool->page_tokens;
    bool activates = extension->adapter != NULL && scope->activation / size == index;
    uint32_t tokens[MAX_PAGE_TOKENS];

    for (size_t offset = 0; offset < size; offset++) {
        size_t at = index * size + offset;

        tokens[offset] = extension->tokens == NULL || at < extension->position
                             ? tokens_at(&sequence->tokens, at)
                             : extension->tokens[at - extension->position];
    }

    PageContent content = {
        .previous = previous,
        .tokens = tokens,
        .token_count = size,
        .adapter = activates ? &extension->adapter->content.digest : NULL,
        .activation = scope->activation,
        .user = starts_private_pages(pool, scope, index) ? &scope->user : NULL,
    };
    return prefix_cache_make_key(&pool->cache, &content, key);
}

/* Computes the key of page `index` of the extended sequence. Returns false if it has none. */
static bool key_of_page(const PagePool *pool, const Sequence *sequence, const Extension *extension,
                        const Digest *previous, size_t index, Digest *key)
{
    Buffer *known = index < prompt_pages(pool, sequence) ? extension->page_keys : NULL;

    if (known != NULL && index < known->size / sizeof *key) {
        *key = ((const Digest *)known->data)[index];
        return true;
    }
    return make_key(pool, sequence, extension, previous, index, key) &&
           (known == NULL || !failed(buffer_append(known, key, sizeof *key)));
}

/* Counts the pages that lie wholly before the extension's first output. */
static size_t cacheable_pages(const PagePool *pool, const Extension *extension)
{
    return (extension->position + extension->count - extension->output_count) / pool->page_tokens;
}

bool sequence_find_uncached(const PagePool *pool, const Sequence *sequence,
                            const Extension *extension, size_t *index, Digest *key)
{
    size_t end = smaller(cacheable_pages(pool, extension), prompt_pages(pool, sequence));

    for (; *index < end; ++*index) {
        const Digest *keys = (const Digest *)extension->page_keys->data;
        const Digest *previous = *index > 0 ? &keys[*index - 1] : &extension->scope.salt;

        if (!key_of_page(pool, sequence, extension, previous, *index, key)) {
            return false;
        }
        if (!prefix_cache_find(&pool->cache, key, &(uint32_t){0})) {
            return true;
        }
    }
    return false;
}

/*
 * Shares the cached pages that follow the first `kept`, and returns their number. They are stored
 * past the end of the sequence's list of pages, whose count does not change.
 */
static size_t share_cached(PagePool *pool, Sequence *sequence, const Extension *extension,
                           size_t kept)
{
    uint32_t *found = sequence->pages.items + sequence->pages.count;
    const Digest *previous = key_before(pool, &extension->scope, sequence->pages.items, kept);
    size_t count = 0;
    Digest key;

    while (kept + count < cacheable_pages(pool, extension) &&
           key_of_page(pool, sequence, extension, previous, kept + count, &key) &&
           prefix_cache_find(&pool->cache, &key, &found[count])) {
        page_share(pool, found[count]);
        previous = prefix_cache_key_of(&pool->cache, found[count++]);
    }
    return count;
}

/* What would be available if the sequence kept only its first `count` pages. */
static size_t available_without(const PagePool *pool, const IdList *pages, size_t count)
{
    size_t available = page_pool_available(pool);

    for (; count < pages->count; count++) {
        available += pool->users[pages->items[count]] == 1;
    }
    return available;
}

/*
 * A rewind has stopped inside a full page, whose end is about to be overwritten. Writing to a copy
 * leaves the original intact for the cache and for the sequences that share it.
 */
static void make_writable(PagePool *pool, uint32_t *page, bool can_copy, Placement *placement)
{
    if (!can_copy) {
        prefix_cache_forget(&pool->cache, *page);
        return;
    }

    *placement = (Placement){.must_copy = true, .source = *page, .copy = page_take(pool)};
    page_release(pool, *page);
    *page = placement->copy;
}

Status sequence_extend(Resources *resources, Sequence *sequence, const Extension *extension,
                       Placement *placement)
{
    PagePool *pool = &resources->pages;
    IdList *pages = &sequence->pages;
    IdList *own = &sequence->tokens.own;
    size_t token_count = extension->position + extension->count;
    size_t wanted = page_pool_pages_for(pool, token_count);
    size_t kept = extension->position / pool->page_tokens;
    size_t findable = cacheable_pages(pool, extension) - kept;

    assert(sequence->lease == NULL && extension->output_count <= extension->count);
    assert(extension->tokens == NULL || sequence->tokens.prompt_count == 0);
    *placement = (Placement){0};
    TRY(extension->tokens != NULL ? id_list_reserve(own, token_count) : success());
    TRY(id_list_reserve(pages, larger(wanted, pages->count + findable)));

    size_t idle_changes = pool->cache.idle_changes;
    IdList found = {pages->items + pages->count, share_cached(pool, sequence, extension, kept)};
    bool ends_in_page = found.count == 0 && extension->position % pool->page_tokens != 0;
    bool is_shared = ends_in_page && pool->users[pages->items[kept]] > 1;

    kept += ends_in_page;
    size_t fresh_pages = wanted - kept - found.count;
    size_t copied_pages = is_shared ? 1 : 0;
    size_t needed = fresh_pages + copied_pages + extension->spare_pages;
    size_t available = available_without(pool, pages, kept);
    if (needed > available) {
        placement->found_pages = found.count;
        pages_release_after(pool, &found, 0);
        pool->cache.idle_changes = idle_changes; /* Every page is as it was. */
        placement->lacking_pages = needed - available;
        return failure(STATUS_RESOURCE_EXHAUSTED,
                       "the KV pool is full: %zu more pages are needed, and %zu of %zu are free; "
                       "release sequences or raise --kv-tokens",
                       needed, available, pool->total);
    }

    pages_release_after(pool, pages, kept);
    if (ends_in_page && prefix_cache_key_of(&pool->cache, pages->items[kept - 1]) != NULL) {
        make_writable(pool, &pages->items[kept - 1], is_shared || available > needed, placement);
    }
    memmove(pages->items + kept, found.items, found.count * sizeof(uint32_t));
    for (pages->count += found.count; pages->count < wanted;) {
        pages->items[pages->count++] = page_take(pool);
    }

    if (extension->tokens != NULL) {
        memcpy(own->items + extension->position, extension->tokens,
               extension->count * sizeof(uint32_t));
        own->count = token_count;
    }
    sequence->scope = extension->scope;
    sequence->length =
        found.count > 0 ? (kept + found.count) * pool->page_tokens : extension->position;
    return success();
}

bool sequence_reserve(Resources *resources, Sequence *sequence, size_t count, size_t spare_pages)
{
    PagePool *pool = &resources->pages;
    IdList *pages = &sequence->pages;
    size_t wanted = page_pool_pages_for(pool, count);

    assert(sequence->lease == NULL);
    if (wanted <= pages->count) {
        return true;
    }
    if (wanted - pages->count + spare_pages > page_pool_available(pool) ||
        failed(id_list_reserve(pages, wanted))) {
        return false;
    }

    while (pages->count < wanted) {
        pages->items[pages->count++] = page_take(pool);
    }
    return true;
}

static bool key_of_own_page(const PagePool *pool, const Sequence *sequence, size_t index,
                            Digest *key)
{
    Extension as_it_is = {sequence->adapter, .scope = sequence->scope};
    const Digest *previous = key_before(pool, &sequence->scope, sequence->pages.items, index);

    return make_key(pool, sequence, &as_it_is, previous, index, key);
}

bool sequence_next_key(const PagePool *pool, const Sequence *sequence, Digest *key)
{
    size_t index = sequence->length / pool->page_tokens;

    return index < tokens_count(&sequence->tokens) / pool->page_tokens &&
           key_of_own_page(pool, sequence, index, key);
}

void sequence_advance(Resources *resources, Sequence *sequence, size_t count)
{
    PagePool *pool = &resources->pages;
    size_t index = sequence->length / pool->page_tokens;
    Digest key;

    for (sequence->length += count; index < sequence->length / pool->page_tokens; index++) {
        if (key_of_own_page(pool, sequence, index, &key)) {
            prefix_cache_add(&pool->cache, sequence->pages.items[index], &key);
        }
    }
}

void sequence_truncate(Resources *resources, Sequence *sequence, size_t length)
{
    PagePool *pool = &resources->pages;

    assert(sequence->lease == NULL);
    sequence->length = length;
    pages_release_after(pool, &sequence->pages, page_pool_pages_for(pool, length));
}

void sequence_set_adapter(Resources *resources, Sequence *sequence, AdapterVersion *adapter)
{
    AdapterVersion *previous = sequence->adapter;

    sequence->adapter = adapter_retain(adapter);
    if (sequence->holds_adapter) {
        adapter_drop_hold(&resources->adapters.memory, previous);
        sequence->holds_adapter = false;
    }
    adapter_release(&resources->adapters, previous);
}

Status sequence_hold_adapter(Resources *resources, Sequence *sequence, size_t credit)
{
    if (sequence->adapter != NULL && !sequence->holds_adapter) {
        TRY(adapter_hold(&resources->adapters.memory, sequence->adapter, credit));
        sequence->holds_adapter = true;
    }
    return success();
}

void sequence_clear(Resources *resources, Sequence *sequence)
{
    Lease *lease = sequence->lease;

    if (lease != NULL) {
        sequence->lease = NULL;
        *lease = (Lease){.remains = *sequence};
        *sequence = (Sequence){0};
        return;
    }

    sequence_truncate(resources, sequence, 0);
    sequence_set_adapter(resources, sequence, NULL);
    id_list_free(&sequence->tokens.own);
    id_list_free(&sequence->pages);
    *sequence = (Sequence){0};
}

void lease_begin(Lease *lease, Sequence *sequence)
{
    assert(sequence->lease == NULL);
    *lease = (Lease){sequence};
    sequence->lease = lease;
}

Sequence *lease_end(Resources *resources, Lease *lease)
{
    if (lease->sequence != NULL) {
        lease->sequence->lease = NULL;
    } else {
        sequence_clear(resources, &lease->remains);
    }
    return lease->sequence;
}
