/*
 * Keeps what requests share, such as token tries and compiled grammars, within a budget of memory.
 * The entries that were used longest ago go first. Any thread may use the cache.
 */
#pragma once

#include "common/digest.h"
#include "common/status.h"

typedef struct Cache Cache;
typedef struct CacheEntry CacheEntry;

typedef struct {
    /* Makes a value, and gives its bytes. It runs without a lock, and may use the cache itself. */
    Status (*create)(void *context, void **value, size_t *size);
    void (*destroy)(void *value);

    /* Such values are few, so one is made even while others' entries hold the whole budget. */
    bool is_essential;
} CacheKind;

Status cache_create(size_t budget, Cache **cache);

/* Every entry must have been released. Accepts NULL. */
void cache_destroy(Cache *cache);

/*
 * Finds or makes a value, and holds it until it is released. Callers that want the same key wait
 * for the first to make it. INVALID_ARGUMENT from `create` is remembered like a value. The memory
 * is the cache's, and is not charged to the calling thread's tracker.
 */
Status cache_get(Cache *cache, const CacheKind *kind, const Digest *key, void *context,
                 CacheEntry **entry);

void *cache_value(const CacheEntry *entry);

/* Accepts NULL. */
void cache_release(CacheEntry *entry);
