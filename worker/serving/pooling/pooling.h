/*
 * Runs a request to embed, classify or rerank. Its inputs become prompts of the batcher, so they
 * share passes and the prefix cache with the prompts that generate.
 */
#pragma once

#include "worker/serving/memory_account.h"
#include "worker/serving/pooling/results.h"
#include "worker/serving/record.h"

/* How a transport takes part in a request. */
typedef struct {
    RequestRecord *record;
    MemoryAccount *memory; /* It is the calling thread's tracker. */

    Status (*wait)(void *waiter); /* Returns after a wake, or fails once the client has gone. */
    void (*wake)(void *waiter);   /* The output thread calls this, so it must not block. */
    void *waiter;

    /* If it is not NULL, this may reword a failure that is the inputs' own fault. */
    Status (*adjust_refusal)(Status status);
} PoolingCaller;

/* The results start zeroed. Free them whether or not this succeeds. */
Status pooling_run(const Serving *serving, const PoolingRequest *request,
                   const PoolingCaller *caller, PoolingResults *results);
