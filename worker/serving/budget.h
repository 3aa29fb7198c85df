/* A limit on something that all requests draw on together. Any thread may use it. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

#include "common/sizes.h"

/*
 * Of the thread of an HTTP connection or a gRPC call. JSON nested 2,048 deep and templates are read
 * by recursion. RLIMIT_DATA and RLIMIT_AS count all of it, used or not.
 */
#define REQUEST_STACK_SIZE USABLE_STACK(MEBIBYTE)

typedef struct {
    atomic_size_t limit; /* A default is set again once the model has taken its memory. */
    atomic_size_t used;
    atomic_size_t refusals;
} Budget;

/* False, and nothing is taken, if that would pass the limit. It never waits. */
bool budget_take(Budget *budget, size_t amount);
void budget_give(Budget *budget, size_t amount);

/*
 * A gRPC connection takes three descriptors: the client's socket, and the pair that joins it to
 * gRPC. Each gRPC port also has a few spare connections, outside the budget, for health checks,
 * and as many that are closing.
 */
enum {
    GRPC_CONNECTION_DESCRIPTORS = 3,
    GRPC_SPARE_CONNECTIONS = 8,
};

/* What a worker's transports share. */
typedef struct {
    Budget request_bytes; /* Of all that requests hold: see memory_account.h. */

    /* Together they leave enough descriptors for files and for the probes' port. */
    Budget http_connections;
    Budget grpc_connections;

    Budget grpc_calls; /* Each has a thread. */
} Budgets;
