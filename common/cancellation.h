/*
 * Work ends with its caller. A transport says how to tell that its caller has gone, and long work
 * on that thread, such as tokenizing, asks now and then.
 */
#pragma once

#include "common/status.h"

typedef struct {
    Status (*check)(void *context); /* Fails if the work is no longer wanted. It does not block. */
    void *context;
} Cancellation;

/* Sets the calling thread's cancellation, and gives the one before. Zeroed, it never cancels. */
Cancellation cancellation_set(Cancellation cancellation);

/* It reads the clock, and asks the transport at most every few milliseconds. */
Status cancellation_check(void);
