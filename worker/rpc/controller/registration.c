#include "worker/rpc/controller/registration.h"

#include <math.h>

#include "common/log.h"
#include "common/system.h"
#include "worker/rpc/calls/messages.h"
#include "worker/rpc/calls/plumbing.h"
#include "worker/rpc/controller/heartbeat.h"

#define METHOD "/polylora.v1.Controller/RegisterWorker"
#define LARGEST_DIRECTIVE (4 * MEBIBYTE)
#define SHORTEST_HEARTBEAT 0.01
#define POLL_SECONDS 0.05 /* The C core has no alarm to wake a queue with. */

/* Each kind of batch is its own tag, and at most one of each is in flight. */
typedef enum {
    OPENING,
    SENDING,
    RECEIVING,
    CLOSING,
    BATCH_KINDS,
} BatchKind;

typedef struct {
    Membership *membership;
    const Secrets *secrets;
    grpc_completion_queue *queue;
    grpc_call *call;
    bool in_flight[BATCH_KINDS];
    Heartbeats heartbeats;
    double last_heartbeat;
    bool is_broken;
    bool has_answered;

    /* What the batches read and write. */
    grpc_metadata authorization;
    grpc_metadata_array headers;
    grpc_metadata_array trailers;
    grpc_byte_buffer *heartbeat;
    grpc_byte_buffer *directive;
    grpc_status_code code;
    grpc_slice details;
} Registration;

static grpc_channel *open_channel(const Membership *membership, const Secrets *secrets)
{
    grpc_ssl_pem_key_cert_pair own = {secrets->key.data, secrets->certificate.data};
    grpc_arg arguments[] = {
        /* A shared connection would bring gRPC's own back-off, which grows to two minutes. */
        integer_argument(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1),
        integer_argument(GRPC_ARG_MIN_RECONNECT_BACKOFF_MS, 5000), /* The connect timeout. */
        integer_argument(GRPC_ARG_ENABLE_HTTP_PROXY, 0),

        /* Servers hang up on more frequent pings. The timeout also covers unsent heartbeats. */
        integer_argument(GRPC_ARG_KEEPALIVE_TIME_MS, 360000),
        integer_argument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 20000),
    };

    grpc_channel_credentials *credentials =
        secrets->controller_authority.data != NULL
            ? grpc_ssl_credentials_create(secrets->controller_authority.data,
                                          own.private_key != NULL ? &own : NULL, NULL, NULL)
            : grpc_insecure_credentials_create();
    grpc_channel *channel = grpc_channel_create(
        membership->address, credentials, &(grpc_channel_args){COUNT_OF(arguments), arguments});

    grpc_channel_credentials_release(credentials);
    return channel;
}

static void start(Registration *stream, BatchKind kind, const grpc_op *operations, size_t count)
{
    stream->in_flight[kind] = grpc_call_start_batch(stream->call, operations, count,
                                                    &stream->in_flight[kind], NULL) == GRPC_CALL_OK;
}

static void receive(Registration *stream, bool is_first)
{
    grpc_op operations[] = {
        {.op = GRPC_OP_RECV_MESSAGE, .data.recv_message = {&stream->directive}},
        {.op = GRPC_OP_RECV_INITIAL_METADATA, .data.recv_initial_metadata = {&stream->headers}},
    };

    start(stream, RECEIVING, operations, is_first ? 2 : 1);
}

static void open_stream(Registration *stream)
{
    Text token = text_of_buffer(&stream->secrets->authorization);
    grpc_op opening = {.op = GRPC_OP_SEND_INITIAL_METADATA,
                       .data.send_initial_metadata = {token.size > 0, &stream->authorization}};
    grpc_op closing = {
        .op = GRPC_OP_RECV_STATUS_ON_CLIENT,
        .data.recv_status_on_client = {&stream->trailers, &stream->code, &stream->details}};

    stream->authorization.key = grpc_slice_from_static_string("authorization");
    stream->authorization.value = grpc_slice_from_static_buffer(token.data, token.size);
    start(stream, OPENING, &opening, 1);
    start(stream, CLOSING, &closing, 1);
    receive(stream, true);
}

/* Sends a heartbeat if one is due, and returns the seconds until the next. */
static double beat(Registration *stream)
{
    Membership *membership = stream->membership;
    double left = stream->last_heartbeat + membership->heartbeat_seconds - system_seconds();

    if (stream->in_flight[OPENING] || stream->in_flight[SENDING] || stream->is_broken) {
        return INFINITY;
    }
    if (!atomic_exchange(&membership->has_news, false) && left > 0) {
        return left;
    }

    stream->last_heartbeat = system_seconds();
    if (!failed(heartbeat_encode(&stream->heartbeats, membership->serving, &stream->heartbeat))) {
        start(stream, SENDING,
              &(grpc_op){.op = GRPC_OP_SEND_MESSAGE, .data.send_message = {stream->heartbeat}}, 1);
    }
    return membership->heartbeat_seconds;
}

static void obey(Registration *stream, grpc_byte_buffer *encoded)
{
    Membership *membership = stream->membership;
    Bill bill = {&(Budget){SIZE_MAX}}; /* Directives are outside the requests' budget. */
    Charge charge = {&bill};
    Expectation expected = {&wire__directive__descriptor, LARGEST_DIRECTIVE, &charge};
    ProtobufCMessage *message = NULL;

    if (failed(message_decode(encoded, &expected, &message))) {
        log_warning("the controller sent something that is no Directive");
        return;
    }

    const Wire__Directive *directive = (const Wire__Directive *)message;
    if (directive->heartbeat_ms > 0) {
        membership->heartbeat_seconds = fmax(directive->heartbeat_ms / 1e3, SHORTEST_HEARTBEAT);
    }
    stream->heartbeats.wants_changes |= directive->changes_only != 0;
    if (directive->drain || directive->resume) {
        atomic_store(&membership->wants_drain, directive->drain);
        membership->on_directive();
    }
    message_free(message);
}

static void conclude_batch(Registration *stream, const grpc_event *event)
{
    BatchKind kind = (BatchKind)((bool *)event->tag - stream->in_flight);

    stream->in_flight[kind] = false;
    stream->is_broken |= !event->success;

    if (kind == SENDING) {
        grpc_byte_buffer_destroy(stream->heartbeat);
        stream->heartbeat = NULL;
    } else if (kind == RECEIVING && stream->directive != NULL) {
        if (!stream->has_answered) {
            log_info("the controller at %s has answered", stream->membership->address);
        }
        stream->has_answered = true;
        obey(stream, stream->directive);
        stream->directive = NULL;
        receive(stream, false);
    }
}

/* Directives may still be waiting behind the final status. */
static void converse(Registration *stream)
{
    while (stream->in_flight[CLOSING] || stream->in_flight[RECEIVING]) {
        if (atomic_load(&stream->membership->is_stopping)) {
            grpc_call_cancel(stream->call, NULL);
        }

        grpc_event event = wait_for_event(stream->queue, fmin(beat(stream), POLL_SECONDS));
        if (event.type == GRPC_OP_COMPLETE) {
            conclude_batch(stream, &event);
        }
    }
}

Status registration_run(Membership *membership)
{
    const Secrets *secrets = security_share(membership->serving->security);
    grpc_channel *channel = open_channel(membership, secrets);
    Registration stream = {membership, secrets, grpc_completion_queue_create_for_next(NULL),
                           .last_heartbeat = -INFINITY, .details = grpc_empty_slice()};

    stream.call = grpc_channel_create_call(channel, NULL, GRPC_PROPAGATE_DEFAULTS, stream.queue,
                                           grpc_slice_from_static_string(METHOD), NULL,
                                           gpr_inf_future(GPR_CLOCK_MONOTONIC), NULL);
    open_stream(&stream);
    converse(&stream);

    Text details = text_of_slice(&stream.details);
    Status ending = failure(STATUS_UNAVAILABLE, "the stream ended with code %d: %.*s",
                            (int)stream.code, (int)smaller(details.size, 500), details.data);

    grpc_call_unref(stream.call);
    destroy_queue(stream.queue);
    grpc_channel_destroy(channel);
    grpc_byte_buffer_destroy(stream.heartbeat);
    grpc_metadata_array_destroy(&stream.headers);
    grpc_metadata_array_destroy(&stream.trailers);
    grpc_slice_unref(stream.details);
    heartbeats_free(&stream.heartbeats);
    secrets_release(secrets);
    return ending;
}
