/* One RegisterWorker stream, on a connection of its own: heartbeats out, directives in. */
#pragma once

#include "worker/serving/serving.h"

/* The state that lasts from one stream to the next. Other threads may use the atomics. */
typedef struct {
    const Serving *serving;
    const char *address;
    void (*on_directive)(void); /* Called when `wants_drain` may have changed. */

    atomic_bool wants_drain;
    atomic_bool has_news; /* The next heartbeat is due at once. */
    atomic_bool is_stopping;
    double heartbeat_seconds;
} Membership;

/* Runs until the stream ends or the worker stops, and returns why it ended. */
Status registration_run(Membership *membership);
