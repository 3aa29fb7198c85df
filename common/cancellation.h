/*
 * Stops long work whose caller has gone. A transport gives the thread a callback that detects this,
 * and work such as tokenizing calls cancellation_check now and then.
 */
#pragma once

#include "common/status.h"

typedef struct {
    /* The callback fails if the work is no longer wanted, and must not block. */
    Status (*check)(void *context);
    void *context;
} Cancellation;

/* Sets the calling thread's callback, and returns the previous one. A zeroed one never cancels. */
Cancellation cancellation_set(Cancellation cancellation);

/*
 * Fails if the thread's work was cancelled. This is cheap: the callback runs at most every 10 ms.
 */
Status cancellation_check(void);
