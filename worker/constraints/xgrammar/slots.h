/*
 * Bounds how many compiles run at once, and divides them among tenants.
 *
 * A tenant may take a slot only while it has fewer than are free. So of 8 slots one tenant gets 4,
 * the next 2, and the third 1. Tenants that wait take turns. Any thread may use a pool.
 */
#pragma once

#include <pthread.h>
#include <sys/queue.h>

#include "common/status.h"

/* A claim on a slot. Only the pool uses its fields. */
typedef struct Slot {
    const char *tenant;
    bool is_granted;
    pthread_cond_t granted;
    TAILQ_ENTRY(Slot) link;
} Slot;

typedef TAILQ_HEAD(SlotList, Slot) SlotList;

typedef struct {
    size_t free_count;
    pthread_mutex_t mutex;
    SlotList held;
    SlotList waiting;
} SlotPool;

#define SLOT_POOL(pool, count)                                                 \
    {                                                                          \
        count, PTHREAD_MUTEX_INITIALIZER, TAILQ_HEAD_INITIALIZER((pool).held), \
            TAILQ_HEAD_INITIALIZER((pool).waiting)                             \
    }

/* Waits for a slot, unless the request is cancelled first. `tenant` must outlast the slot. */
Status slot_take(SlotPool *pool, const char *tenant, Slot *slot);
void slot_give_back(SlotPool *pool, Slot *slot);
