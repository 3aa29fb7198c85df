/*
 * Charges one request's memory to the budget for requests in flight.
 *
 * An account is a MemoryTracker, so between memory_account_start and memory_account_stop the
 * thread's allocations are charged before they are made. Any thread may charge an account.
 */
#pragma once

#include <pthread.h>

#include "common/memory_tracker.h"
#include "common/status.h"
#include "worker/serving/budget.h"

typedef struct {
    MemoryTracker tracker;
    Bill *bill;
    StatusCode too_large_code; /* The code for a request that is larger than the whole budget. */

    /* While `used` is at most `granted`, both in bytes, an allocation needs no lock. */
    atomic_ptrdiff_t used;
    atomic_ptrdiff_t granted;

    pthread_mutex_t mutex; /* Guards the fields below. */
    size_t uncharged;      /* This many of the used bytes are not charged. */
    size_t taken;          /* The bytes that have been taken from the budget. */
    size_t kept;           /* This much of `taken` is kept until the account is closed. */
    Status refusal;        /* After a refusal, all allocations fail until memory_account_explain. */
} MemoryAccount;

void memory_account_open(MemoryAccount *account, Bill *bill, size_t uncharged,
                         StatusCode too_large_code);

/* Gives everything back to the budget. No thread may still have it as its tracker. */
void memory_account_close(MemoryAccount *account);

/*
 * Charges memory that is not tracked. It fails with RESOURCE_EXHAUSTED while others hold too much,
 * and with `too_large_code` if the request can never fit.
 */
Status memory_account_hold(MemoryAccount *account, size_t size);
void memory_account_release(MemoryAccount *account, size_t size);

/* Returns freed memory to the budget. Until this is called, the account keeps its peak. */
void memory_account_settle(MemoryAccount *account);

/*
 * Lets a request's answers, which have just started, buffer a few tokens each outside the budget. A
 * client that keeps reading then gets whole answers, even while others have spent the budget.
 */
void memory_account_begin_answers(MemoryAccount *account, size_t answer_count);

/* If `status` is a failure and an allocation was refused, returns the refusal, and clears it. */
Status memory_account_explain(MemoryAccount *account, Status status);

/* Makes the account the calling thread's tracker. */
void memory_account_start(MemoryAccount *account);

/*
 * Stops tracking on this thread, settles its account if it has one, and returns what
 * memory_account_explain makes of `status`.
 */
Status memory_account_stop(Status status);
