/* Charges what the calling thread allocates for a route to its request: see memory_account.h. */
#pragma once

#include "worker/http/server/request.h"

static inline void meter_start(HttpRequest *request)
{
    if (!request->is_probe) {
        memory_account_start(&request->memory);
    }
}

/* Stops charging, if it had started. Returns why memory was refused, or else `status`. */
static inline Status meter_stop(Status status)
{
    return memory_account_stop(status);
}
