/*
 * The messages that are on their way in over one connection, and how far the replies have got.
 *
 * gRPC gathers a whole message, of up to 4 GiB, before it compares it with a limit or tells anyone
 * of it. But a message's first five bytes give its size, so we read those as they pass. To say
 * which call they belong to, we add one header to each call: its origin.
 */
#pragma once

#include <pthread.h>
#include <sys/queue.h>

#include "worker/rpc/relay/frames.h"

#define ORIGIN_HEADER "polylora-origin"

typedef struct {
    uint64_t connection_id; /* Random, so that no client can claim another's. */
    uint32_t stream_id;
} Origin;

/* From the value of the header. Anything else gives an origin that no connection has. */
Origin origin_of(Text value);

/* It hears the size of a message that has begun to arrive. It must not block. */
typedef struct {
    void (*announce)(void *context, size_t size);
    void *context;
} Watcher;

typedef struct {
    uint64_t connection_id;
    FrameReader from_client;
    FrameReader from_server;
    uint32_t last_stream_id;
    bool owes_origin; /* The headers of the last stream are not yet complete. */

    pthread_mutex_t mutex;
    LIST_HEAD(, InboundStream) streams; /* Those that neither side has reset or finished. */
} Inflow;

void inflow_init(Inflow *inflow);
void inflow_destroy(Inflow *inflow);

/* One thread shows it all bytes of both directions. The client's are copied to `output`. */
Status inflow_read_client(Inflow *inflow, Text input, Buffer *output);
void inflow_read_server(Inflow *inflow, Text input);

/*
 * Any thread may use these. A new watcher hears at once of a message that is under way. A zeroed
 * one ends the watch.
 */
void inflow_watch(Inflow *inflow, uint32_t stream_id, Watcher watcher);

/* For how long the client has sent nothing of a message that it has begun; otherwise zero. */
double inflow_silence(Inflow *inflow, uint32_t stream_id);

/* How much of a call's replies gRPC has sent, which it does as the client makes room for them. */
uint64_t inflow_sent_bytes(Inflow *inflow, uint32_t stream_id);
