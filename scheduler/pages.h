/* The KV pages. Each is free, in use by one or more sequences, or idle in the prefix cache. */
#pragma once

#include "common/buffer.h"
#include "scheduler/prefix_cache.h"

/* How tokens map to pages. Each run of `page_tokens` tokens has a page in every page table. */
typedef struct {
    size_t page_tokens;
    size_t sliding_tables; /* The tables besides the main one: see window.h. */
    size_t window;         /* A token sees this many keys in those, its own included. */

    /* These are 0 without recurrent layers, and with them no table slides: see states.h. */
    size_t state_pages;
    size_t input_pages;
    size_t waiting_tokens; /* The tokens whose inputs those pages hold. */
} CacheShape;

/* Returns the pages that a sequence holds for its recurrent layers while it decodes. */
static inline size_t pages_of_a_state(const CacheShape *shape)
{
    return shape->state_pages + shape->input_pages;
}

/* Invariant: the pages without users are the free ones and the cache's idle ones. */
typedef struct {
    size_t total;
    CacheShape shape;

    uint32_t *users; /* For each page, the number of sequences that use it. */
    IdList free;     /* A stack, so that a lightly used pool keeps to the same memory. */
    PrefixCache cache;
    size_t state_pages; /* The sum of all sequences' `States.page_count`. */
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

/*
 * A page's companions are other pages that belong to the same prefix: those of the sliding tables,
 * or of a checkpoint. Each is cached under that page's key, changed by the companion's number.
 */
void companions_cache(PagePool *pool, const Digest *key, const uint32_t *pages, size_t count);

/* Whether the prefix cache has all `count` companions. `key` may be NULL. */
bool companions_are_cached(const PagePool *pool, const Digest *key, size_t count);

/* Shares the companions, which the cache must have, and stores them in `pages`. */
void companions_share(PagePool *pool, const Digest *key, uint32_t *pages, size_t count);

/* Frees the companions that are idle. */
void companions_discard(PagePool *pool, const Digest *key, size_t count);
