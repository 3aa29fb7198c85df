/* Charges what the calling thread allocates for a route to its request: see memory_account.h. */
#pragma once

#include "worker/http/server/request.h"

static inline void meter_start(HttpRequest *request)
{
    if (!request->is_probe) {
        memory_account_start(&request->memory);
    }
}

/* It gives the reason why memory was refused, or else `status`. It is harmless if not started. */
static inline Status meter_stop(Status status)
{
    return memory_account_stop(status);
}
