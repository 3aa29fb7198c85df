/*
 * What one request holds of the budget for bytes in flight.
 *
 * It is a MemoryTracker, so between memory_account_start and memory_account_stop the thread's
 * allocations are charged before they are made. Any thread may charge it.
 */
#pragma once

#include <pthread.h>

#include "common/memory_tracker.h"
#include "common/status.h"
#include "worker/serving/budget.h"

typedef struct {
    MemoryTracker tracker;
    Budget *budget;
    StatusCode too_large_code; /* For a request that the whole budget could not hold. */

    /* In bytes. While `used` is at most `granted`, an allocation needs no lock. */
    atomic_ptrdiff_t used;
    atomic_ptrdiff_t granted;

    pthread_mutex_t mutex; /* For the rest. */
    size_t uncharged;      /* So much of `used` is outside the budget. */
    size_t taken;          /* Of the budget. */
    size_t kept;           /* Of `taken`, until the account is closed. */
    Status refusal;        /* After one, all allocations are refused until it is explained. */
} MemoryAccount;

void memory_account_open(MemoryAccount *account, Budget *budget, size_t uncharged,
                         StatusCode too_large_code);

/* Gives everything back to the budget. No thread may still have it as its tracker. */
void memory_account_close(MemoryAccount *account);

/*
 * Charges memory that is not tracked. It fails with RESOURCE_EXHAUSTED while others hold too much,
 * and with `too_large_code` if the request can never fit.
 */
Status memory_account_hold(MemoryAccount *account, size_t size);
void memory_account_release(MemoryAccount *account, size_t size);

/* Gives the budget back what has been freed. Until then the account keeps its peak. */
void memory_account_settle(MemoryAccount *account);

/*
 * Lets a request's answers, which have just started, buffer a few tokens each outside the budget.
 * A reader that keeps up then gets them whole, even while others have spent the budget.
 */
void memory_account_begin_answers(MemoryAccount *account, size_t answer_count);

/* If `status` has failed after an allocation was refused, this gives the reason in its place. */
Status memory_account_explain(MemoryAccount *account, Status status);

/* Makes it the calling thread's tracker. */
void memory_account_start(MemoryAccount *account);

/* Stops, settles and explains the calling thread's account. It is harmless if there is none. */
Status memory_account_stop(Status status);
