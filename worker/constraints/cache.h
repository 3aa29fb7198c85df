/*
 * Caches what requests share, such as token tries and compiled grammars, within a budget of memory.
 * The least recently used entries are evicted first. Any thread may use the cache.
 */
#pragma once

#include "common/digest.h"
#include "common/status.h"

typedef struct Cache Cache;
typedef struct CacheEntry CacheEntry;

typedef struct {
    /* Makes a value and reports its size in bytes. No lock is held, so it may use the cache. */
    Status (*create)(void *context, void **value, size_t *size);
    void (*destroy)(void *value);

    /* Essential values are few, and are made even when entries in use fill the whole budget. */
    bool is_essential;
} CacheKind;

Status cache_create(size_t budget, Cache **cache);

/* Every entry must have been released. Accepts NULL. */
void cache_destroy(Cache *cache);

/*
 * Finds or makes the value of a key, which is not evicted until cache_release. Callers that want
 * the same key wait for the first of them to make it. If `create` fails with INVALID_ARGUMENT, that
 * failure is cached like a value. The value's memory is not charged to the calling thread's
 * tracker.
 */
Status cache_get(Cache *cache, const CacheKind *kind, const Digest *key, void *context,
                 CacheEntry **entry);

void *cache_value(const CacheEntry *entry);

/* `entry` may be NULL. */
void cache_release(CacheEntry *entry);
