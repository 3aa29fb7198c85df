/* The KV pages. Each is free, in use by one or more sequences, or idle in the prefix cache. */
#pragma once

#include "common/buffer.h"
#include "scheduler/prefix_cache.h"

/* Invariant: the pages without users are the free ones and the cache's idle ones. */
typedef struct {
    size_t total;
    size_t page_tokens;

    uint32_t *users; /* For each page. */
    IdList free;     /* A stack, so that a lightly used pool keeps to the same memory. */
    PrefixCache cache;
} PagePool;

/* Destroy it whether or not this succeeds. A NULL `hash` turns the cache off. */
Status page_pool_create(size_t total, size_t page_tokens, HashFunction hash, PagePool *pool);
void page_pool_destroy(PagePool *pool);

size_t page_pool_pages_for(const PagePool *pool, size_t tokens);

/* The free pages and the idle ones. */
size_t page_pool_available(const PagePool *pool);

/* One must be available. */
uint32_t page_take(PagePool *pool);

/* For a page that the cache has found. */
void page_share(PagePool *pool, uint32_t page);

void page_release(PagePool *pool, uint32_t page);

/* Releases all but the first `count`. The last go first, so the cache keeps a prefix longest. */
void pages_release_after(PagePool *pool, IdList *pages, size_t count);
