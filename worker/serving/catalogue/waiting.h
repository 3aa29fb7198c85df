/* A wait on a condition variable that ends when the caller's request is cancelled. */
#pragma once

#include "common/cancellation.h"
#include "common/system.h"

#define WAITING_SECONDS_BETWEEN_CHECKS 0.025

/*
 * Waits briefly on a condition from system_create_condition(); call it in a loop. It returns with
 * the mutex locked on success, and unlocked if it fails because the request was cancelled.
 */
static inline Status wait_or_give_up(pthread_cond_t *condition, pthread_mutex_t *mutex)
{
    system_wait_until(condition, mutex, system_seconds() + WAITING_SECONDS_BETWEEN_CHECKS);

    /* The check calls into the transport, which may take locks of its own. */
    pthread_mutex_unlock(mutex);
    TRY(cancellation_check());
    pthread_mutex_lock(mutex);
    return success();
}
