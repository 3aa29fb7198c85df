/* A limit on something that all requests draw on together. Any thread may use it. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

#include "common/sizes.h"

/*
 * The stack of the thread that serves an HTTP connection or a gRPC call. Templates, and JSON nested
 * up to 2,048 deep, are read by recursion. RLIMIT_DATA and RLIMIT_AS count the whole stack, used or
 * not.
 */
#define REQUEST_STACK_SIZE USABLE_STACK(MEBIBYTE)

typedef struct {
    atomic_size_t limit; /* The limit may be set again once the model has taken its memory. */
    atomic_size_t used;
    atomic_size_t refusals;
} Budget;

/* Takes `amount`, or returns false and takes nothing if that would pass the limit. Never waits. */
bool budget_take(Budget *budget, size_t amount);
void budget_give(Budget *budget, size_t amount);

/* The sum of what one request has taken from a budget, for all its parts. */
typedef struct {
    Budget *budget;
    atomic_size_t taken;
} Bill;

bool bill_take(Bill *bill, size_t amount);
void bill_give(Bill *bill, size_t amount);

/* Whether the request could take `amount` more if it were alone. If not, a retry cannot help. */
bool bill_could_take(const Bill *bill, size_t amount);

/*
 * A gRPC connection takes three descriptors: the client's socket, and the pair that joins it to
 * gRPC. Each gRPC port also has a few spare connections, outside the budget, for health checks,
 * and as many that are closing.
 */
enum {
    GRPC_CONNECTION_DESCRIPTORS = 3,
    GRPC_SPARE_CONNECTIONS = 8,
};

/* The budgets that a worker's transports share. */
typedef struct {
    Budget request_bytes; /* The memory of requests in flight: see memory_account.h. */

    /* These two limits together leave enough descriptors for files and for the probes' port. */
    Budget http_connections;
    Budget grpc_connections;

    Budget grpc_calls; /* Each call has a thread. */
} Budgets;
