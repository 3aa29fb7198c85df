#include "worker/constraints/cache.h"

#include <stdlib.h>
#include <sys/queue.h>

#include "common/cancellation.h"
#include "common/memory_tracker.h"
#include "common/system.h"
#include "scheduler/tree.h"

#define SECONDS_BETWEEN_CHECKS 0.05

struct CacheEntry {
    Cache *cache;
    const CacheKind *kind;
    Digest key;

    /* Until the entry is ready, only the thread that makes it may touch the next three fields. */
    bool is_ready;
    Status status; /* An entry with a failure has no value. */
    void *value;
    size_t size;

    size_t users;
    TAILQ_ENTRY(CacheEntry) idle_link;
};

struct Cache {
    size_t budget;

    pthread_mutex_t mutex; /* The mutex is never held while a value is made or destroyed. */
    pthread_cond_t created;
    /* The root of a tsearch tree, which is ordered by key and kind. */
    void *entries;
    /* The entries that have no users are listed here, least recently used first. */
    TAILQ_HEAD(, CacheEntry) idle;
    size_t size;
    size_t essential_size;
};

Status cache_create(size_t budget, Cache **created)
{
    Cache *cache = *created = malloc(sizeof *cache);
    if (cache == NULL) {
        return out_of_memory("the constraints' cache");
    }

    *cache = (Cache){budget, PTHREAD_MUTEX_INITIALIZER};
    system_create_condition(&cache->created);
    TAILQ_INIT(&cache->idle);
    return success();
}

static int compare_entries(const void *first, const void *second)
{
    const CacheEntry *one = first;
    const CacheEntry *other = second;
    int order = memcmp(&one->key, &other->key, sizeof(Digest));

    return order != 0 ? order : compare_ids((uintptr_t)one->kind, (uintptr_t)other->kind);
}

/* Unlocks the mutex while it destroys the value, since that may release other entries. */
static void remove_entry(Cache *cache, CacheEntry *entry)
{
    tdelete(entry, &cache->entries, compare_entries);
    cache->size -= entry->size;
    cache->essential_size -= entry->kind->is_essential ? entry->size : 0;

    pthread_mutex_unlock(&cache->mutex);
    if (!failed(entry->status)) {
        entry->kind->destroy(entry->value);
    }
    free(entry);
    pthread_mutex_lock(&cache->mutex);
}

static void evict_down_to(Cache *cache, size_t size)
{
    while (cache->size > size && !TAILQ_EMPTY(&cache->idle)) {
        CacheEntry *oldest = TAILQ_FIRST(&cache->idle);

        TAILQ_REMOVE(&cache->idle, oldest, idle_link); /* NOLINT(clang-analyzer-unix.Malloc) */
        remove_entry(cache, oldest);
    }
}

void cache_destroy(Cache *cache)
{
    if (cache != NULL) {
        pthread_mutex_lock(&cache->mutex);
        evict_down_to(cache, 0);
        pthread_mutex_unlock(&cache->mutex);
        free(cache);
    }
}

/*
 * Evicts idle entries to make room for a new one. An entry that is essential, or is the only one
 * that is not, is admitted even over the budget.
 */
static Status make_room(Cache *cache, const CacheEntry *entry)
{
    cache->size += entry->size;
    cache->essential_size += entry->kind->is_essential ? entry->size : 0;
    evict_down_to(cache, cache->budget);

    if (cache->size <= cache->budget || entry->kind->is_essential ||
        cache->size == cache->essential_size + entry->size) {
        return success();
    }
    return out_of_memory("one more constraint, while other requests hold theirs");
}

/* Makes the entry's value, with the mutex unlocked. A failure that is cached counts as success. */
static Status fill_entry(Cache *cache, CacheEntry *entry, void *context)
{
    size_t size = 0;

    pthread_mutex_unlock(&cache->mutex);
    entry->status = entry->kind->create(context, &entry->value, &size);
    pthread_mutex_lock(&cache->mutex);

    if (failed(entry->status) && entry->status.code != STATUS_INVALID_ARGUMENT) {
        return entry->status;
    }
    entry->size = sizeof *entry + (failed(entry->status) ? 0 : size);

    Status status = make_room(cache, entry);
    return failed(status) && failed(entry->status) ? entry->status : status;
}

static Status add_entry(Cache *cache, const CacheEntry *wanted, void *context, CacheEntry **added)
{
    CacheEntry *entry = malloc(sizeof *entry);
    if (entry == NULL) {
        return out_of_memory("a constraint");
    }

    *entry = (CacheEntry){cache, wanted->kind, wanted->key, .users = 1};
    if (tsearch(entry, &cache->entries, compare_entries) == NULL) {
        free(entry);
        return out_of_memory("a constraint");
    }

    Status status = fill_entry(cache, entry, context);
    pthread_cond_broadcast(&cache->created);
    if (failed(status)) {
        remove_entry(cache, entry);
        return status;
    }
    entry->is_ready = true;
    *added = entry;
    return success();
}

static Status hold_entry(Cache *cache, const CacheEntry *wanted, void *context, CacheEntry **held)
{
    for (;;) {
        CacheEntry *entry = tree_find(&cache->entries, wanted, compare_entries);

        if (entry == NULL) {
            return add_entry(cache, wanted, context, held);
        }
        if (entry->is_ready) {
            if (entry->users++ == 0) {
                TAILQ_REMOVE(&cache->idle, entry, idle_link);
            }
            *held = entry;
            return success();
        }

        system_wait_until(&cache->created, &cache->mutex,
                          system_seconds() + SECONDS_BETWEEN_CHECKS);
        pthread_mutex_unlock(&cache->mutex);
        Status status = cancellation_check();
        pthread_mutex_lock(&cache->mutex);
        TRY(status);
    }
}

Status cache_get(Cache *cache, const CacheKind *kind, const Digest *key, void *context,
                 CacheEntry **entry)
{
    MemoryTracker *tracker = memory_tracker_set(NULL);
    CacheEntry *held = NULL;

    pthread_mutex_lock(&cache->mutex);
    Status status = hold_entry(cache, &(CacheEntry){cache, kind, *key}, context, &held);
    pthread_mutex_unlock(&cache->mutex);
    memory_tracker_set(tracker);
    TRY(status);

    if (failed(held->status)) {
        status = held->status;
        cache_release(held);
        return status;
    }
    *entry = held;
    return success();
}

void *cache_value(const CacheEntry *entry)
{
    return entry->value;
}

void cache_release(CacheEntry *entry)
{
    if (entry == NULL) {
        return;
    }

    Cache *cache = entry->cache;
    pthread_mutex_lock(&cache->mutex);
    if (--entry->users == 0) {
        TAILQ_INSERT_TAIL(&cache->idle, entry, idle_link);
    }
    pthread_mutex_unlock(&cache->mutex);
}
