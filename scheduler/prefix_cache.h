/*
 * The prefix cache finds full KV pages by their content.
 *
 * A page's key is the hash of the previous page's key and of its own tokens. The first page uses
 * the sequence's salt as the previous key. The page in which an adapter begins to apply also hashes
 * that position and the adapter's digest. So a key names a whole prefix and the weights that
 * computed it, and the pages before an activated adapter's position are shared with the base model.
 * In the same way, a user's first private page hashes that user, so no other caller finds it or any
 * page after it.
 *
 * If several pages have the same key, only one is *listed* in the hash table. A listed page that no
 * sequence uses is *idle*, until it is hit or evicted.
 *
 * Most idle pages of a model with sliding layers are ones that a window has passed. They serve only
 * a sequence that branches off there, and one long prompt would push out every conversation's end.
 * So they have a queue of their own, and eviction takes from the longer queue.
 */
#pragma once

#include <stddef.h>
#include <sys/queue.h>

#include "common/digest.h"
#include "common/status.h"

enum {
    MAX_PAGE_TOKENS = 32
};

/* The hash must resist collisions. If it fails, the page is only left out of the cache. */
typedef bool (*HashFunction)(const void *data, size_t size, Digest *digest);

/* Why a page became idle. */
typedef enum {
    IDLE_RELEASED,
    IDLE_PASSED,
    IDLE_KIND_COUNT,
} IdleKind;

typedef struct CachedPage {
    Digest key;
    bool has_key;
    bool is_listed;
    bool starts_checkpoint;
    IdleKind idle_kind;
    LIST_ENTRY(CachedPage) bucket_link;
    TAILQ_ENTRY(CachedPage) idle_link;
} CachedPage;

typedef LIST_HEAD(, CachedPage) CacheBucket;

typedef struct {
    TAILQ_HEAD(, CachedPage) pages; /* The least recently used page is first. */
    size_t count;
} IdleQueue;

typedef struct {
    HashFunction hash; /* NULL turns the cache off. */
    CachedPage *pages;
    CacheBucket *buckets; /* There are `page_count` buckets. */
    size_t page_count;

    IdleQueue idle[IDLE_KIND_COUNT];
    size_t idle_changes; /* Goes up whenever a page becomes idle or an idle page is hit. */
    size_t checkpoint_count;
} PrefixCache;

/* The caller destroys the cache even if this fails. The cache allocates nothing afterwards. */
Status prefix_cache_create(size_t page_count, HashFunction hash, PrefixCache *cache);
void prefix_cache_destroy(PrefixCache *cache);

/* What a page's key is made of. */
typedef struct {
    const Digest *previous;
    const uint32_t *tokens;
    size_t token_count;
    const Digest *adapter; /* NULL unless an adapter begins to apply in this page. */
    uint64_t activation;
    const Digest *user; /* NULL unless this is the first page that is private to a user. */
} PageContent;

/* Computes a page's key. Returns false if the cache is off, or if `previous` is NULL. */
bool prefix_cache_make_key(const PrefixCache *cache, const PageContent *content, Digest *key);

/* Returns NULL if the page has no key. */
const Digest *prefix_cache_key_of(const PrefixCache *cache, uint32_t page);

bool prefix_cache_find(const PrefixCache *cache, const Digest *key, uint32_t *page);

/* For pages in use: add a page once it is full, and forget it before it is overwritten. */
void prefix_cache_add(PrefixCache *cache, uint32_t page, const Digest *key);
void prefix_cache_forget(PrefixCache *cache, uint32_t page);

/* Counts a page that has just been added as one checkpoint, until it is forgotten. */
void prefix_cache_mark_checkpoint(PrefixCache *cache, uint32_t page);

/*
 * Offers the cache a page that has lost its last user. Returns true if the page is now idle, and
 * false if the caller should free it.
 */
bool prefix_cache_keep(PrefixCache *cache, uint32_t page, IdleKind kind);

/*
 * Both take an idle page back into use. Reviving keeps the given page's content. Evicting forgets
 * the least recently used page of the longer queue, and returns it.
 */
void prefix_cache_revive(PrefixCache *cache, uint32_t page);
uint32_t prefix_cache_evict(PrefixCache *cache);
