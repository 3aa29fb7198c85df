/* Sets the budgets' limits from their flags, or else from the process's memory and descriptors. */
#pragma once

#include "common/status.h"
#include "common/system.h"
#include "worker/serving/budget.h"

/* The flags' values. Zero selects the default. */
typedef struct {
    size_t request_bytes;
    size_t http_connections;
    size_t grpc_connections;
    size_t grpc_calls;
    size_t adapter_bytes;
    size_t adapter_host_bytes;
    bool keeps_no_images; /* --adapter-host-memory is 0. */
    bool has_http;
} SizingOptions;

/*
 * Sets the limits on connections and calls, once and before anything listens. Fails if the options
 * ask for more connections than `descriptors` allow.
 */
Status sizing_limit_connections(const SizingOptions *options, MemoryRoom memory, size_t descriptors,
                                Budgets *budgets);

/*
 * Sets the limit on requests' memory, and returns the budget for adapters in host memory. Call this
 * after sizing_limit_connections, and again once `memory` is what the model and its KV pool leave.
 */
size_t sizing_share_memory(const SizingOptions *options, MemoryRoom memory, Budgets *budgets);

/* Like sizing_share_memory, for adapters in device memory. Returns their images' host budget. */
size_t sizing_share_with_images(const SizingOptions *options, MemoryRoom memory, Budgets *budgets);
