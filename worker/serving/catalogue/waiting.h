/* Waiting that ends with its caller. */
#pragma once

#include "common/cancellation.h"
#include "common/system.h"

#define WAITING_SECONDS_BETWEEN_CHECKS 0.025

/*
 * One turn of a loop that waits on a condition from system_create_condition. If the work is
 * cancelled it fails, and the mutex is then unlocked.
 */
static inline Status wait_or_give_up(pthread_cond_t *condition, pthread_mutex_t *mutex)
{
    system_wait_until(condition, mutex, system_seconds() + WAITING_SECONDS_BETWEEN_CHECKS);

    /* The check is a transport's, which may take locks of its own. */
    pthread_mutex_unlock(mutex);
    TRY(cancellation_check());
    pthread_mutex_lock(mutex);
    return success();
}
