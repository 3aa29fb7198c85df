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

/* For the calling thread, until it sets another. Zeroed, it never cancels. */
void cancellation_set(Cancellation cancellation);

/* It reads the clock, and asks the transport at most every few milliseconds. */
Status cancellation_check(void);
