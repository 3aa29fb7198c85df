/* The budgets' limits: from their flags, or else from what the process may have. */
#pragma once

#include "common/status.h"
#include "common/system.h"
#include "worker/serving/budget.h"

/* Zero is for the default. */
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
 * Before anything listens: sets the limits on connections and calls, which then stay. It fails if
 * the options ask for more connections than `descriptors` allow.
 */
Status sizing_limit_connections(const SizingOptions *options, MemoryRoom memory, size_t descriptors,
                                Budgets *budgets);

/*
 * After that, and again once `memory` is what the model and its KV pool leave: sets the limit on
 * requests' bytes. Gives the budget for adapters, if they are kept in host memory.
 */
size_t sizing_share_memory(const SizingOptions *options, MemoryRoom memory, Budgets *budgets);

/* The same where adapters have the device's memory. Gives the budget for their images. */
size_t sizing_share_with_images(const SizingOptions *options, MemoryRoom memory, Budgets *budgets);
