#include "scheduler/pages.h"

#include <stdlib.h>

#include "common/sizes.h"

Status page_pool_create(size_t total, CacheShape shape, HashFunction hash, PagePool *pool)
{
    *pool = (PagePool){total, shape, .users = calloc(total, sizeof *pool->users)};
    if (pool->users == NULL) {
        return out_of_memory("the list of KV pages");
    }
    TRY(id_list_reserve(&pool->free, total));

    for (size_t page = total; page > 0; page--) {
        pool->free.items[pool->free.count++] = (uint32_t)(page - 1);
    }
    return prefix_cache_create(total, hash, &pool->cache);
}

void page_pool_destroy(PagePool *pool)
{
    free(pool->users);
    id_list_free(&pool->free);
    prefix_cache_destroy(&pool->cache);
}

size_t page_pool_pages_for(const PagePool *pool, size_t tokens)
{
    return divide_up(tokens, pool->shape.page_tokens);
}

size_t page_pool_available(const PagePool *pool)
{
    const IdleQueue *idle = pool->cache.idle;

    return pool->free.count + idle[IDLE_RELEASED].count + idle[IDLE_PASSED].count;
}

uint32_t page_take(PagePool *pool)
{
    uint32_t page = pool->free.count > 0 ? pool->free.items[--pool->free.count]
                                         : prefix_cache_evict(&pool->cache);

    pool->users[page] = 1;
    return page;
}

void page_share(PagePool *pool, uint32_t page)
{
    if (pool->users[page]++ == 0) {
        prefix_cache_revive(&pool->cache, page);
        pool->cache.idle_changes++;
    }
}

void page_release(PagePool *pool, uint32_t page, IdleKind kind)
{
    if (--pool->users[page] == 0 && !prefix_cache_keep(&pool->cache, page, kind)) {
        pool->free.items[pool->free.count++] = page;
    }
}

void pages_take_until(PagePool *pool, IdList *pages, size_t count)
{
    while (pages->count < count) {
        pages->items[pages->count++] = page_take(pool);
    }
}

size_t pages_releasable_after(const PagePool *pool, const IdList *pages, size_t count)
{
    size_t releasable = 0;

    for (; count < pages->count; count++) {
        releasable += pool->users[pages->items[count]] == 1;
    }
    return releasable;
}

void pages_release_after(PagePool *pool, IdList *pages, size_t count)
{
    while (pages->count > count) {
        page_release(pool, pages->items[--pages->count], IDLE_RELEASED);
    }
}

static Digest companion_key(const Digest *key, size_t number)
{
    Digest changed = *key;

    for (size_t byte = 0; byte < sizeof(uint32_t); byte++) {
        changed.bytes[byte] ^= (uint8_t)((number + 1) >> 8 * byte);
    }
    return changed;
}

static bool find_companion(const PagePool *pool, const Digest *key, size_t number, uint32_t *page)
{
    Digest own_key = companion_key(key, number);

    return prefix_cache_find(&pool->cache, &own_key, page);
}

void companions_cache(PagePool *pool, const Digest *key, const uint32_t *pages, size_t count)
{
    for (size_t number = 0; number < count; number++) {
        Digest own_key = companion_key(key, number);

        prefix_cache_add(&pool->cache, pages[number], &own_key);
    }
}

bool companions_are_cached(const PagePool *pool, const Digest *key, size_t count)
{
    for (size_t number = 0; number < count; number++) {
        if (key == NULL || !find_companion(pool, key, number, &(uint32_t){0})) {
            return false;
        }
    }
    return true;
}

void companions_share(PagePool *pool, const Digest *key, uint32_t *pages, size_t count)
{
    for (size_t number = 0; number < count; number++) {
        find_companion(pool, key, number, &pages[number]);
        page_share(pool, pages[number]);
    }
}

void companions_discard(PagePool *pool, const Digest *key, size_t count)
{
    uint32_t page = 0;

    for (size_t number = count; number > 0; number--) {
        if (find_companion(pool, key, number - 1, &page) && pool->users[page] == 0) {
            page_share(pool, page);
            prefix_cache_forget(&pool->cache, page);
            page_release(pool, page, IDLE_RELEASED);
        }
    }
}
