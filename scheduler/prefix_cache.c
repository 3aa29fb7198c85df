#include "scheduler/prefix_cache.h"

#include <stdlib.h>
#include <string.h>

Status prefix_cache_create(size_t page_count, HashFunction hash, PrefixCache *cache)
{
    *cache = (PrefixCache){
        .hash = hash,
        .pages = calloc(page_count, sizeof *cache->pages),
        .buckets = calloc(page_count, sizeof *cache->buckets),
        .page_count = page_count,
    };
    TAILQ_INIT(&cache->idle[IDLE_RELEASED].pages);
    TAILQ_INIT(&cache->idle[IDLE_PASSED].pages);

    return cache->pages != NULL && cache->buckets != NULL ? success()
                                                          : out_of_memory("the prefix cache");
}

void prefix_cache_destroy(PrefixCache *cache)
{
    free(cache->pages);
    free(cache->buckets);
}

bool prefix_cache_make_key(const PrefixCache *cache, const PageContent *content, Digest *key)
{
    char bytes[3 * sizeof(Digest) + MAX_PAGE_TOKENS * sizeof(uint32_t) + sizeof(uint64_t)];

    if (cache->hash == NULL || content->previous == NULL) {
        return false;
    }

    /* The optional parts differ in size, so the total size tells which of them a key has. */
    char *end = mempcpy(bytes, content->previous, sizeof(Digest));
    end = mempcpy(end, content->tokens, content->token_count * sizeof(uint32_t));
    if (content->adapter != NULL) {
        end = mempcpy(end, content->adapter, sizeof(Digest));
        end = mempcpy(end, &content->activation, sizeof content->activation);
    }
    if (content->user != NULL) {
        end = mempcpy(end, content->user, sizeof(Digest));
    }
    return cache->hash(bytes, (size_t)(end - bytes), key);
}

const Digest *prefix_cache_key_of(const PrefixCache *cache, uint32_t page)
{
    return cache->pages[page].has_key ? &cache->pages[page].key : NULL;
}

static CacheBucket *bucket_of(const PrefixCache *cache, const Digest *key)
{
    uint64_t number = 0;

    memcpy(&number, key->bytes, sizeof number);
    return &cache->buckets[number % cache->page_count];
}

bool prefix_cache_find(const PrefixCache *cache, const Digest *key, uint32_t *page)
{
    const CachedPage *entry = NULL;

    LIST_FOREACH (entry, bucket_of(cache, key), bucket_link) {
        if (digests_equal(&entry->key, key)) {
            *page = (uint32_t)(entry - cache->pages);
            return true;
        }
    }
    return false;
}

static void list_if_first(PrefixCache *cache, CachedPage *entry)
{
    uint32_t twin = 0;

    if (entry->has_key && !prefix_cache_find(cache, &entry->key, &twin)) {
        CacheBucket *bucket = bucket_of(cache, &entry->key);

        LIST_INSERT_HEAD(bucket, entry, bucket_link);
        entry->is_listed = true;
    }
}

void prefix_cache_add(PrefixCache *cache, uint32_t page, const Digest *key)
{
    cache->pages[page] = (CachedPage){*key, .has_key = true};
    list_if_first(cache, &cache->pages[page]);
}

void prefix_cache_forget(PrefixCache *cache, uint32_t page)
{
    CachedPage *entry = &cache->pages[page];

    if (entry->is_listed) {
        LIST_REMOVE(entry, bucket_link);
    }
    cache->checkpoint_count -= entry->starts_checkpoint;
    entry->has_key = entry->is_listed = entry->starts_checkpoint = false;
}

void prefix_cache_mark_checkpoint(PrefixCache *cache, uint32_t page)
{
    cache->pages[page].starts_checkpoint = cache->pages[page].is_listed;
    cache->checkpoint_count += cache->pages[page].is_listed;
}

bool prefix_cache_keep(PrefixCache *cache, uint32_t page, IdleKind kind)
{
    CachedPage *entry = &cache->pages[page];

    list_if_first(cache, entry); /* A listed page with the same key may have gone meanwhile. */
    if (!entry->is_listed) {
        entry->has_key = false;
        return false;
    }

    entry->idle_kind = kind;
    TAILQ_INSERT_TAIL(&cache->idle[kind].pages, entry, idle_link);
    cache->idle[kind].count++;
    cache->idle_changes++;
    return true;
}

void prefix_cache_revive(PrefixCache *cache, uint32_t page)
{
    IdleQueue *queue = &cache->idle[cache->pages[page].idle_kind];

    TAILQ_REMOVE(&queue->pages, &cache->pages[page], idle_link);
    queue->count--;
}

uint32_t prefix_cache_evict(PrefixCache *cache)
{
    bool has_more_passed = cache->idle[IDLE_PASSED].count >= cache->idle[IDLE_RELEASED].count;
    const IdleQueue *queue = &cache->idle[has_more_passed ? IDLE_PASSED : IDLE_RELEASED];
    uint32_t page = (uint32_t)(TAILQ_FIRST(&queue->pages) - cache->pages);

    prefix_cache_revive(cache, page);
    prefix_cache_forget(cache, page);
    return page;
}
