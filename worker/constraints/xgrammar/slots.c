#include "worker/constraints/xgrammar/slots.h"

#include <string.h>

#include "common/cancellation.h"
#include "common/system.h"

#define SECONDS_BETWEEN_CHECKS 0.05

static size_t count_held(const SlotPool *pool, const char *tenant)
{
    const Slot *slot = NULL;
    size_t count = 0;

    TAILQ_FOREACH (slot, &pool->held, link) {
        count += strcmp(slot->tenant, tenant) == 0;
    }
    return count;
}

static void grant_free_slots(SlotPool *pool)
{
    Slot *next = TAILQ_FIRST(&pool->waiting);

    while (next != NULL && pool->free_count > 0) {
        Slot *slot = next;

        next = TAILQ_NEXT(slot, link);
        if (count_held(pool, slot->tenant) < pool->free_count) {
            TAILQ_REMOVE(&pool->waiting, slot, link);
            TAILQ_INSERT_TAIL(&pool->held, slot, link);
            pool->free_count--;
            slot->is_granted = true;
            pthread_cond_signal(&slot->granted);
        }
    }
}

static void send_to_back(SlotPool *pool, const char *tenant)
{
    SlotList moved = TAILQ_HEAD_INITIALIZER(moved);
    Slot *next = TAILQ_FIRST(&pool->waiting);

    while (next != NULL) {
        Slot *slot = next;

        next = TAILQ_NEXT(slot, link);
        if (strcmp(slot->tenant, tenant) == 0) {
            TAILQ_REMOVE(&pool->waiting, slot, link);
            TAILQ_INSERT_TAIL(&moved, slot, link);
        }
    }
    TAILQ_CONCAT(&pool->waiting, &moved, link);
}

/* Waits until the slot is granted, or returns false when it is time to check for cancellation. */
static bool wait_for_grant(SlotPool *pool, Slot *slot)
{
    pthread_mutex_lock(&pool->mutex);
    if (!slot->is_granted) {
        system_wait_until(&slot->granted, &pool->mutex, system_seconds() + SECONDS_BETWEEN_CHECKS);
    }
    bool is_granted = slot->is_granted;
    pthread_mutex_unlock(&pool->mutex);
    return is_granted;
}

Status slot_take(SlotPool *pool, const char *tenant, Slot *slot)
{
    *slot = (Slot){tenant};
    system_create_condition(&slot->granted);

    pthread_mutex_lock(&pool->mutex);
    TAILQ_INSERT_TAIL(&pool->waiting, slot, link);
    grant_free_slots(pool);
    pthread_mutex_unlock(&pool->mutex);

    while (!wait_for_grant(pool, slot)) {
        Status status = cancellation_check();

        if (failed(status)) {
            slot_give_back(pool, slot);
            return status;
        }
    }
    return success();
}

void slot_give_back(SlotPool *pool, Slot *slot)
{
    pthread_mutex_lock(&pool->mutex);
    if (slot->is_granted) {
        TAILQ_REMOVE(&pool->held, slot, link);
        pool->free_count++;
        send_to_back(pool, slot->tenant);
        grant_free_slots(pool);
    } else {
        TAILQ_REMOVE(&pool->waiting, slot, link);
    }
    pthread_mutex_unlock(&pool->mutex);
    pthread_cond_destroy(&slot->granted);
}
