/*
 * Finds full KV pages by their content.
 *
 * A page's key is the hash of the key before it and of its own tokens; the sequence's salt stands
 * before the first. The page in which an adapter begins to apply also has that position and the
 * adapter's digest in its key. So a key names a whole prefix and the weights that computed it, and
 * the pages before an activated adapter's position are the base model's. In the same way, a user's
 * first private page has that user in its key, so no other caller finds it or any page after it.
 *
 * Of pages with equal keys only one is listed. A listed page that no sequence uses is idle, until
 * it is hit or evicted.
 */
#pragma once

#include <stddef.h>
#include <sys/queue.h>

#include "common/digest.h"
#include "common/status.h"

enum {
    MAX_PAGE_TOKENS = 32
};

/* It must resist collisions. A failure only leaves a page out of the cache. */
typedef bool (*HashFunction)(const void *data, size_t size, Digest *digest);

typedef struct CachedPage {
    Digest key;
    bool has_key;
    bool is_listed;
    LIST_ENTRY(CachedPage) bucket_link;
    TAILQ_ENTRY(CachedPage) idle_link;
} CachedPage;

typedef LIST_HEAD(, CachedPage) CacheBucket;

typedef struct {
    HashFunction hash; /* NULL turns the cache off. */
    CachedPage *pages;
    CacheBucket *buckets; /* As many as pages. */
    size_t page_count;

    TAILQ_HEAD(, CachedPage) idle; /* The one unused for longest is first. */
    size_t idle_count;
    size_t moves; /* How often a page has become idle, or an idle one was hit. */
} PrefixCache;

/* Destroy it whether or not this succeeds. Nothing is allocated afterwards. */
Status prefix_cache_create(size_t page_count, HashFunction hash, PrefixCache *cache);
void prefix_cache_destroy(PrefixCache *cache);

/* What a page's key is made of. */
typedef struct {
    const Digest *previous;
    const uint32_t *tokens;
    size_t token_count;
    const Digest *adapter; /* NULL unless one begins to apply in this page. */
    uint64_t activation;
    const Digest *user; /* NULL unless this is the first page that is private to one. */
} PageContent;

/* False if the cache is off, or if `previous` is NULL. */
bool prefix_cache_make_key(const PrefixCache *cache, const PageContent *content, Digest *key);

/* NULL if the page has none. */
const Digest *prefix_cache_key_of(const PrefixCache *cache, uint32_t page);

bool prefix_cache_find(const PrefixCache *cache, const Digest *key, uint32_t *page);

/* Both are for a page in use: one that has filled up, and one about to be overwritten. */
void prefix_cache_add(PrefixCache *cache, uint32_t page, const Digest *key);
void prefix_cache_forget(PrefixCache *cache, uint32_t page);

/* Offers a page that has lost its last user. True if it is now idle, false if it is of no use. */
bool prefix_cache_keep(PrefixCache *cache, uint32_t page);

/* Both take an idle page back into use: the given one, or the stalest, which is forgotten. */
void prefix_cache_revive(PrefixCache *cache, uint32_t page);
uint32_t prefix_cache_evict(PrefixCache *cache);
