/*
 * One gRPC call as blocking functions. Each call has a thread and a completion queue of its own,
 * so a handler reads from top to bottom, and a slow client holds up nobody else.
 */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "worker/rpc/calls/messages.h"
#include "worker/rpc/relay/relay.h"
#include "worker/serving/record.h"

#define REQUEST_ID_KEY "x-request-id"

typedef struct {
    grpc_call *handle;
    grpc_completion_queue *queue;
    Text method;
    Text authorization; /* Empty if the client sent none. */
    RequestRecord record;
    Relay *relay;
    Peer *peer;
    uint32_t stream_id;

    /* The call is cancelled if it still waits when system_seconds reaches this. */
    double last_moment;

    /*
     * The call is waiting for the client's next message, so a stopping server need not wait for it.
     */
    atomic_bool is_idle;

    Bill bill;
    Charge request_charge;
    Charge reply_charge;
    grpc_byte_buffer *reply;
    grpc_byte_buffer *sent; /* The last message of call_start_sending. */
    bool has_sent_metadata;

    atomic_bool is_sending; /* `sent` is not yet on its way. */

    /* The call has finished, or was cancelled, timed out or lost its client. */
    atomic_bool is_closed;
    int was_cancelled;
    bool was_woken;

    pthread_mutex_t mutex; /* Guards the starting of batches, and `wake_is_queued`. */
    bool wake_is_queued;
} Call;

/* Creates the call's queue. The server then fills in what the client sent, and calls call_begin. */
void call_init(Call *call, Budget *bytes);
void call_begin(Call *call);

/* The SHA-256 of the client's certificate, or NULL if it has shown none. */
const Digest *call_certificate(const Call *call);

/* Ends the call's RequestRecord. Call this once, with the call's final status. */
void call_end_record(Call *call, const Status *status);

/* Sends the reply, if there is one and `status` is a success, and then the status. */
void call_finish(Call *call, Status status);

/* Ends the call with a failure, whose message must be ASCII. Any thread may, without blocking. */
void call_abort(Call *call, Status status);
void call_destroy(Call *call);

/* Sets `message` to NULL at the end of the stream. Release a message before receiving the next. */
Status call_receive(Call *call, const ProtobufCMessageDescriptor *type, size_t largest,
                    ProtobufCMessage **message);
void call_release(Call *call, ProtobufCMessage *message);

/* Charges the next response's size to the budget, before the work for it is done. */
Status call_reserve(Call *call, size_t size);

/* Encodes a unary call's answer, to go out with the status. It does not block. */
Status call_reply(Call *call, const ProtobufCMessage *message);

/* These are call_reply and call_start_sending for a message with a Bulk. */
Status call_reply_with_bulk(Call *call, const ProtobufCMessage *message, const Bulk *bulk);
Status call_start_sending_with_bulk(Call *call, const ProtobufCMessage *message, const Bulk *bulk);

/* Sends one message of a stream. */
Status call_send(Call *call, const ProtobufCMessage *message);

/*
 * These are the two halves of call_send. call_start_sending does not block, and another thread may
 * call it while the call's own thread is in call_wait. Unless the client is reading slowly,
 * `is_sending` is false again when it returns.
 */
Status call_start_sending(Call *call, const ProtobufCMessage *message);
Status call_finish_sending(Call *call);

/* Any thread may wake a call until it finishes. A wake before the wait is not lost. */
void call_wake(Call *call);

/*
 * Waits for call_wake, or for about `seconds`, which may be INFINITY. Fails once the call is
 * closed.
 */
Status call_wait(Call *call, double seconds);

/* Fails once the call is closed. It does not block, and does not consume a wake. */
Status call_check_open(Call *call);
