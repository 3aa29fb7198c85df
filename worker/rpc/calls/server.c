#include "worker/rpc/calls/server.h"

#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/system.h"
#include "worker/rpc/calls/plumbing.h"

#define GOODBYE_SECONDS 0.2 /* The time that clients get to read their last bytes. */

struct Server {
    grpc_server *handle;
    grpc_completion_queue *queue; /* New calls arrive on this queue. */
    Relay *relay;
    CallThreads *threads;
    ServerOptions options;
    pthread_t acceptor;
    bool has_acceptor;
    atomic_bool is_stopping;
};

/* Returns the last header of that name, because the relay's come after the client's. */
static Text find_header(const grpc_metadata_array *headers, const char *name)
{
    for (size_t index = headers->count; index-- > 0;) {
        if (text_equals(text_of_slice(&headers->metadata[index].key), text_of(name))) {
            return text_of_slice(&headers->metadata[index].value);
        }
    }
    return text_of("");
}

/* Waits for the next call. Returns NULL once the server is shutting down. */
static Accepted *accept_call(Server *server)
{
    Accepted *accepted = NULL;

    /* gRPC keeps new calls waiting until memory is to be had again. */
    while ((accepted = accepted_create(server->options.serving)) == NULL) {
        sleep(1);
    }

    if (grpc_server_request_call(server->handle, &accepted->call.handle, &accepted->details,
                                 &accepted->metadata, accepted->call.queue, server->queue,
                                 accepted) != GRPC_CALL_OK ||
        !wait_for_event(server->queue, INFINITY).success) {
        accepted_destroy(accepted);
        return NULL;
    }
    return accepted;
}

static Status admit_call(Server *server, Accepted *accepted)
{
    const Service *service = server->options.service;
    Call *call = &accepted->call;
    Origin origin = origin_of(find_header(&accepted->metadata, ORIGIN_HEADER));

    call->method = text_of_slice(&accepted->details.method);
    call->authorization = find_header(&accepted->metadata, "authorization");
    call->relay = server->relay;
    call->stream_id = origin.stream_id;

    CallKind kind = service->classify(call->method);
    record_begin(&call->record, server->options.serving,
                 find_header(&accepted->metadata, REQUEST_ID_KEY));
    call->record.route = service->name_route(call->method);
    call->record.is_probe = kind != CALL_WORK;

    if (atomic_load(&server->is_stopping)) {
        return failure(STATUS_UNAVAILABLE, STOPPING);
    }
    TRY(peers_enter(relay_peers(server->relay), origin, kind != CALL_WORK, &call->peer));
    return call_threads_run(server->threads, accepted, kind);
}

static void *acceptor_main(void *argument)
{
    Server *server = argument;

    for (Accepted *accepted = NULL; (accepted = accept_call(server)) != NULL;) {
        Status status = admit_call(server, accepted);
        if (failed(status)) {
            call_end_record(&accepted->call, &status);
            call_abort(&accepted->call, status);
            accepted_destroy(accepted);
        }
    }
    if (!atomic_load(&server->is_stopping)) {
        atomic_store(&server->options.serving->fault, "gRPC accepts no more calls");
    }
    return NULL;
}

static grpc_server *create_handle(const ServerOptions *options)
{
    /* To gRPC, INT_MAX is for ever. */
    double age = options->connection_age > 0 ? ceil(options->connection_age * 1e3) : INFINITY;
    grpc_arg arguments[] = {
        /* Each call has a limit of its own, which also holds for what a message inflates to. */
        integer_argument(GRPC_ARG_MAX_RECEIVE_MESSAGE_LENGTH, -1),
        integer_argument(GRPC_ARG_ENABLE_PER_MESSAGE_DECOMPRESSION, 0),
        /* BDP probing would let every call send megabytes before they had been charged for. */
        integer_argument(GRPC_ARG_HTTP2_BDP_PROBE, 0),
        /* gRPC's usual 8 KiB, and room for the origin. */
        integer_argument(GRPC_ARG_MAX_METADATA_SIZE, 8192 + 128),
        /* Ping to find clients that vanished, and let clients ping as often as they like. */
        integer_argument(GRPC_ARG_KEEPALIVE_TIME_MS, 60000),
        integer_argument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1),
        integer_argument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0),
        /* Short of a shutdown, only its age makes gRPC send GOAWAY. Calls in progress run on. */
        integer_argument(GRPC_ARG_MAX_CONNECTION_AGE_MS, (int)fmin(age, INT_MAX)),
        integer_argument(GRPC_ARG_MAX_CONNECTION_AGE_GRACE_MS, INT_MAX),
    };

    return grpc_server_create(&(grpc_channel_args){COUNT_OF(arguments), arguments}, NULL);
}

static Status listen_and_accept(Server *server)
{
    const ServerOptions *options = &server->options;

    grpc_server_register_completion_queue(server->handle, server->queue, NULL);
    grpc_server_start(server->handle);
    TRY(call_threads_create(options->service, options->serving, &server->threads));
    TRY(relay_start(options->host, options->port, options->serving, options->service->is_for_probes,
                    server->handle, &server->relay));

    int error = pthread_create(&server->acceptor, NULL, acceptor_main, server);
    server->has_acceptor = error == 0;
    return error == 0 ? success() : status_from_errno(error, "starting the server's thread");
}

Status server_start(const ServerOptions *options, Server **started)
{
    Server *server = malloc(sizeof *server);
    if (server == NULL) {
        return out_of_memory("the server");
    }

    grpc_init();
    *server = (Server){
        .handle = create_handle(options),
        .queue = grpc_completion_queue_create_for_next(NULL),
        .options = *options,
    };

    Status status = listen_and_accept(server);
    if (failed(status)) {
        server_stop(server, 0);
        return status;
    }
    *started = server;
    return success();
}

int server_port(const Server *server)
{
    return relay_port(server->relay);
}

void server_wake_calls(Server *server)
{
    if (server != NULL) {
        call_threads_wake(server->threads);
    }
}

static void let_calls_end(Server *server, double closing_time)
{
    while (
        (call_threads_end_idle(server->threads) || peers_are_behind(relay_peers(server->relay))) &&
        system_seconds() < closing_time) {
        system_sleep(0.01);
    }
    system_sleep(GOODBYE_SECONDS);
}

void server_stop(Server *server, double closing_time)
{
    if (server == NULL) {
        return;
    }

    atomic_store(&server->is_stopping, true);
    if (system_seconds() < closing_time) {
        let_calls_end(server, closing_time);
    }

    /*
     * A server that is shutting down answers calls on their way with CANCELLED, which no client
     * retries. So the connections are cut first, which makes those calls UNAVAILABLE.
     */
    relay_stop(server->relay);
    grpc_completion_queue *notices = grpc_completion_queue_create_for_next(NULL);
    grpc_server_shutdown_and_notify(server->handle, notices, server);
    grpc_server_cancel_all_calls(server->handle);

    if (server->has_acceptor) {
        pthread_join(server->acceptor, NULL);
    }
    call_threads_destroy(server->threads);
    relay_destroy(server->relay);
    destroy_queue(notices); /* Waits for the shutdown's notice. */
    grpc_server_destroy(server->handle);
    destroy_queue(server->queue);
    grpc_shutdown_blocking();
    free(server);
}
