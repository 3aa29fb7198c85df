/* Encodes the heartbeats of one stream. Each may list only what has changed since the last. */
#pragma once

#include <grpc/grpc.h>

#include "worker/rpc/methods/info.h"

/* The struct starts zeroed, before the stream's first heartbeat. */
typedef struct {
    bool wants_changes; /* The controller has asked for only the adapters that change. */
    Inventory told;     /* The adapters that the heartbeats so far have reported. */
} Heartbeats;

/* If this succeeds, the caller must send the heartbeat or end the stream. */
Status heartbeat_encode(Heartbeats *heartbeats, const Serving *serving, grpc_byte_buffer **encoded);
void heartbeats_free(Heartbeats *heartbeats);
