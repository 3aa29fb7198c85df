/* The KV pages. Each is free, in use by one or more sequences, or idle in the prefix cache. */
#pragma once

#include "common/buffer.h"
#include "scheduler/prefix_cache.h"

/* How tokens map to pages. Each run of `page_tokens` tokens has a page in every page table. */
typedef struct {
    size_t page_tokens;
    size_t sliding_tables; /* The tables besides the main one: see window.h. */
    size_t window;         /* A token sees this many keys in those, its own included. */
} CacheShape;

/* Invariant: the pages without users are the free ones and the cache's idle ones. */
typedef struct {
    size_t total;
    CacheShape shape;

    uint32_t *users; /* For each page, the number of sequences that use it. */
    IdList free;     /* A stack, so that a lightly used pool keeps to the same memory. */
    PrefixCache cache;
} PagePool;

/* The caller destroys the pool even if this fails. A NULL `hash` turns the prefix cache off. */
Status page_pool_create(size_t total, CacheShape shape, HashFunction hash, PagePool *pool);
void page_pool_destroy(PagePool *pool);

static inline size_t page_pool_tables(const PagePool *pool)
{
    return 1 + pool->shape.sliding_tables;
}

/* Returns the pages of one table that hold this many tokens. */
size_t page_pool_pages_for(const PagePool *pool, size_t tokens);

/* Counts the pages that can be taken: the free ones and the cache's idle ones. */
size_t page_pool_available(const PagePool *pool);

/*
 * Returns how many more pages of every table fit. Callers outside the worker count in this unit, in
 * which a sequence never takes more than one page for each `page_tokens` tokens.
 */
static inline size_t page_pool_room(const PagePool *pool)
{
    return page_pool_available(pool) / page_pool_tables(pool);
}

/* Takes a free page, or else evicts an idle one. A page must be available. */
uint32_t page_take(PagePool *pool);

/* Adds a user to a page that was found in the prefix cache. */
void page_share(PagePool *pool, uint32_t page);

void page_release(PagePool *pool, uint32_t page, IdleKind kind);

/* Takes pages until the list has `count`. It must have room for them. */
void pages_take_until(PagePool *pool, IdList *pages, size_t count);

/* Counts the pages that pages_release_after would make available. */
size_t pages_releasable_after(const PagePool *pool, const IdList *pages, size_t count);

/*
 * Releases all but the first `count` pages. The last page is released first, so that the cache
 * evicts the end of a prefix before its start.
 */
void pages_release_after(PagePool *pool, IdList *pages, size_t count);
