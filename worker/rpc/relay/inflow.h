/*
 * Watches one connection's HTTP/2 frames, to track incoming messages and the progress of replies.
 *
 * gRPC gathers a whole message, of up to 4 GiB, before it checks a limit or tells its caller. But a
 * message's first five bytes give its size, so the relay reads those as they pass. So that a call
 * can find its connection and stream, the relay adds one header to each call: its *origin*.
 */
#pragma once

#include <pthread.h>
#include <sys/queue.h>

#include "worker/rpc/relay/frames.h"

#define ORIGIN_HEADER "polylora-origin"

typedef struct {
    uint64_t connection_id; /* The id is random, so that no client can claim another's. */
    uint32_t stream_id;
} Origin;

/* Parses the header's value. A malformed one gives an origin that no connection has. */
Origin origin_of(Text value);

/* The callback gets the size of a message that has begun to arrive. It must not block. */
typedef struct {
    void (*announce)(void *context, size_t size);
    void *context;
} Watcher;

typedef struct {
    uint64_t connection_id;
    FrameReader from_client;
    FrameReader from_server;
    uint32_t last_stream_id;
    bool owes_origin; /* The last stream's headers are incomplete, so its origin is still to add. */

    pthread_mutex_t mutex;
    LIST_HEAD(, InboundStream) streams; /* The streams that are neither reset nor finished. */
} Inflow;

void inflow_init(Inflow *inflow);
void inflow_destroy(Inflow *inflow);

/* One thread passes all bytes of both directions to these. The client's are copied to `output`. */
Status inflow_read_client(Inflow *inflow, Text input, Buffer *output);
void inflow_read_server(Inflow *inflow, Text input);

/*
 * Sets a stream's watcher, which is called at once if a message is under way. A zeroed watcher ends
 * the watch. Any thread may call this and the functions below.
 */
void inflow_watch(Inflow *inflow, uint32_t stream_id, Watcher watcher);

/* Returns the seconds since the last bytes of an unfinished message, or zero if there is none. */
double inflow_silence(Inflow *inflow, uint32_t stream_id);

/*
 * Returns roughly how many bytes of a call's replies gRPC has sent. Small frames are not counted.
 */
uint64_t inflow_sent_bytes(Inflow *inflow, uint32_t stream_id);
