/* The heartbeats of one stream, each of which may rest on those before it. */
#pragma once

#include <grpc/grpc.h>

#include "worker/rpc/methods/info.h"

/* Zeroed, none has been made. */
typedef struct {
    bool wants_changes; /* The controller has asked for only the adapters that change. */
    Inventory told;     /* What it knows once it has had all heartbeats so far. */
} Heartbeats;

/* If this succeeds, the heartbeat must be sent, or the stream end. */
Status heartbeat_encode(Heartbeats *heartbeats, const Serving *serving, grpc_byte_buffer **encoded);
void heartbeats_free(Heartbeats *heartbeats);
