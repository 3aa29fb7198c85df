/* What the server and the controller's client both need of gRPC's C core. */
#pragma once

#include <grpc/grpc.h>
#include <grpc/grpc_security.h>
#if __has_include(<grpc/credentials.h>)
#include <grpc/credentials.h>
#endif
#include <math.h>

#include "common/buffer.h"

static inline Text text_of_slice(const grpc_slice *slice)
{
    return (Text){(const char *)GRPC_SLICE_START_PTR(*slice), GRPC_SLICE_LENGTH(*slice)};
}

static inline grpc_arg integer_argument(const char *key, int value)
{
    return (grpc_arg){GRPC_ARG_INTEGER, (char *)key, {.integer = value}};
}

/* `seconds` may be INFINITY. */
static inline grpc_event wait_for_event(grpc_completion_queue *queue, double seconds)
{
    gpr_timespec end = gpr_inf_future(GPR_CLOCK_MONOTONIC);

    if (!isinf(seconds)) {
        end = gpr_time_add(gpr_now(GPR_CLOCK_MONOTONIC),
                           gpr_time_from_micros((int64_t)(seconds * 1e6), GPR_TIMESPAN));
    }
    return grpc_completion_queue_next(queue, end, NULL);
}

/* Shuts a completion queue down, waits for its outstanding events, and destroys it. */
static inline void destroy_queue(grpc_completion_queue *queue)
{
    grpc_completion_queue_shutdown(queue);
    while (wait_for_event(queue, 60).type != GRPC_QUEUE_SHUTDOWN) {
    }
    grpc_completion_queue_destroy(queue);
}
