/* The KV pages. Each is free, in use by one or more sequences, or idle in the prefix cache. */
#pragma once

#include "common/buffer.h"
#include "scheduler/prefix_cache.h"

/* Invariant: the pages without users are the free ones and the cache's idle ones. */
typedef struct {
    size_t total;
    size_t page_tokens;

    uint32_t *users; /* For each page, the number of sequences that use it. */
    IdList free;     /* A stack, so that a lightly used pool keeps to the same memory. */
    PrefixCache cache;
} PagePool;

/* The caller destroys the pool even if this fails. A NULL `hash` turns the prefix cache off. */
Status page_pool_create(size_t total, size_t page_tokens, HashFunction hash, PagePool *pool);
void page_pool_destroy(PagePool *pool);

size_t page_pool_pages_for(const PagePool *pool, size_t tokens);

/* Counts the pages that can be taken: the free ones and the cache's idle ones. */
size_t page_pool_available(const PagePool *pool);

/* Takes a free page, or else evicts an idle one. A page must be available. */
uint32_t page_take(PagePool *pool);

/* Adds a user to a page that was found in the prefix cache. */
void page_share(PagePool *pool, uint32_t page);

void page_release(PagePool *pool, uint32_t page);

/*
 * Releases all but the first `count` pages. The last page is released first, so that the cache
 * evicts the end of a prefix before its start.
 */
void pages_release_after(PagePool *pool, IdList *pages, size_t count);
