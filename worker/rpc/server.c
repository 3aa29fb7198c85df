#include "worker/rpc/server.h"

#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <sys/queue.h>
#include <unistd.h>

#include "common/cancellation.h"
#include "common/system.h"
#include "worker/rpc/plumbing.h"

#define GOODBYE_SECONDS 0.2 /* For clients to read their last bytes. */
#define CALL_STACK_SIZE MEBIBYTE
#define STANDBY_SECONDS 0.5 /* For one check, since others wait behind it. */
#define STOPPING "the worker is stopping"

typedef struct Accepted {
    Server *server;
    Call call;
    grpc_call_details details;
    grpc_metadata_array metadata;
    TAILQ_ENTRY(Accepted) link;
} Accepted;

struct Server {
    grpc_server *handle;
    grpc_completion_queue *queue; /* For new calls. */
    Relay *relay;
    ServerOptions options;
    pthread_t acceptor;
    pthread_t standby; /* It serves the checks for which there is no other thread. */
    bool has_acceptor;
    bool has_standby;
    atomic_bool is_stopping;

    pthread_mutex_t mutex;
    pthread_cond_t call_ended;
    TAILQ_HEAD(, Accepted) wakeable;
    size_t call_count; /* Those on standby too. */

    pthread_cond_t standby_changed;
    TAILQ_HEAD(, Accepted) on_standby;
    size_t standby_count;
    bool standby_ends;
};

static void destroy_accepted(Accepted *accepted)
{
    grpc_call_details_destroy(&accepted->details);
    grpc_metadata_array_destroy(&accepted->metadata);
    call_destroy(&accepted->call);
    if (accepted->call.peer != NULL) {
        relay_leave(accepted->call.relay, accepted->call.peer);
    }
    free(accepted);
}

/* The last of that name, because the relay's come after the client's. */
static Text find_header(const grpc_metadata_array *headers, const char *name)
{
    for (size_t index = headers->count; index-- > 0;) {
        if (text_equals(text_of_slice(&headers->metadata[index].key), text_of(name))) {
            return text_of_slice(&headers->metadata[index].value);
        }
    }
    return text_of("");
}

static Status check_wanted(void *context)
{
    Accepted *accepted = context;

    TRY(serving_check_deadline(accepted->server->options.serving));
    return call_check_open(&accepted->call);
}

/* The call is among the wakeable. */
static void run_call(Accepted *accepted)
{
    Server *server = accepted->server;

    call_begin(&accepted->call);
    cancellation_set((Cancellation){check_wanted, accepted});
    Status status = server->options.service->handle(server->options.serving, &accepted->call);
    cancellation_set((Cancellation){0});

    pthread_mutex_lock(&server->mutex);
    TAILQ_REMOVE(&server->wakeable, accepted, link);
    pthread_mutex_unlock(&server->mutex);

    call_finish(&accepted->call, status);
    destroy_accepted(accepted);

    pthread_mutex_lock(&server->mutex);
    server->call_count--;
    pthread_cond_signal(&server->call_ended);
    pthread_mutex_unlock(&server->mutex);
}

static void *call_main(void *accepted)
{
    run_call(accepted);
    return NULL;
}

static Status start_call_thread(Server *server, Accepted *accepted, size_t most_calls)
{
    pthread_attr_t attributes;
    pthread_t thread;
    Status status = success();

    pthread_attr_init(&attributes);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    pthread_attr_setstacksize(&attributes, CALL_STACK_SIZE);

    pthread_mutex_lock(&server->mutex);
    if (server->call_count >= most_calls) {
        status = failure(STATUS_RESOURCE_EXHAUSTED,
                         "too many calls are in progress; the limit is %d", MAX_CALLS);
    } else if (pthread_create(&thread, &attributes, call_main, accepted) != 0) {
        status = failure(STATUS_RESOURCE_EXHAUSTED, "no thread can be started for another call");
    } else {
        TAILQ_INSERT_TAIL(&server->wakeable, accepted, link);
        server->call_count++;
    }
    pthread_mutex_unlock(&server->mutex);

    pthread_attr_destroy(&attributes);
    return status;
}

static bool put_on_standby(Server *server, Accepted *accepted)
{
    pthread_mutex_lock(&server->mutex);
    bool has_room = server->standby_count < MAX_EXTRA_PROBES;
    if (has_room) {
        TAILQ_INSERT_TAIL(&server->on_standby, accepted, link);
        server->standby_count++;
        server->call_count++;
        pthread_cond_signal(&server->standby_changed);
    }
    pthread_mutex_unlock(&server->mutex);
    return has_room;
}

/* NULL at the end. */
static Accepted *take_from_standby(Server *server)
{
    pthread_mutex_lock(&server->mutex);
    while (server->standby_count == 0 && !server->standby_ends) {
        pthread_cond_wait(&server->standby_changed, &server->mutex);
    }

    Accepted *accepted = TAILQ_FIRST(&server->on_standby);
    if (accepted != NULL) {
        TAILQ_REMOVE(&server->on_standby, accepted, link);
        TAILQ_INSERT_TAIL(&server->wakeable, accepted, link);
        server->standby_count--;
    }
    pthread_mutex_unlock(&server->mutex);
    return accepted;
}

static void *standby_main(void *server)
{
    for (Accepted *accepted = NULL; (accepted = take_from_standby(server)) != NULL;) {
        accepted->call.last_moment = system_seconds() + STANDBY_SECONDS;
        run_call(accepted);
    }
    return NULL;
}

/* NULL once the server is shutting down. */
static Accepted *accept_call(Server *server)
{
    Accepted *accepted = NULL;

    /* gRPC keeps new calls waiting until memory is to be had again. */
    while ((accepted = malloc(sizeof *accepted)) == NULL) {
        sleep(1);
    }
    accepted->server = server;
    call_init(&accepted->call, &server->options.serving->budgets->request_bytes);
    grpc_call_details_init(&accepted->details);
    grpc_metadata_array_init(&accepted->metadata);

    if (grpc_server_request_call(server->handle, &accepted->call.handle, &accepted->details,
                                 &accepted->metadata, accepted->call.queue, server->queue,
                                 accepted) != GRPC_CALL_OK ||
        !wait_for_event(server->queue, INFINITY).success) {
        destroy_accepted(accepted);
        return NULL;
    }
    return accepted;
}

static Status admit_call(Server *server, Accepted *accepted)
{
    Call *call = &accepted->call;
    Origin origin = origin_of(find_header(&accepted->metadata, ORIGIN_HEADER));

    if (atomic_load(&server->is_stopping)) {
        return failure(STATUS_UNAVAILABLE, STOPPING);
    }

    call->method = text_of_slice(&accepted->details.method);
    call->authorization = find_header(&accepted->metadata, "authorization");
    call->relay = server->relay;
    call->stream_id = origin.stream_id;

    CallKind kind = server->options.service->classify(call->method);
    bool is_probe = kind != CALL_WORK;
    TRY(relay_enter(server->relay, origin, is_probe, &call->peer));

    Status status =
        start_call_thread(server, accepted, is_probe ? MAX_CALLS + MAX_EXTRA_PROBES : MAX_CALLS);
    return failed(status) && kind == CALL_CHECK && put_on_standby(server, accepted) ? success()
                                                                                    : status;
}

static void *acceptor_main(void *argument)
{
    Server *server = argument;

    for (Accepted *accepted = NULL; (accepted = accept_call(server)) != NULL;) {
        Status status = admit_call(server, accepted);
        if (failed(status)) {
            call_abort(&accepted->call, status);
            destroy_accepted(accepted);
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
        /* With the probe, every call could send megabytes before anyone had agreed to them. */
        integer_argument(GRPC_ARG_HTTP2_BDP_PROBE, 0),
        /* gRPC's usual 8 KiB, and room for the origin. */
        integer_argument(GRPC_ARG_MAX_METADATA_SIZE, 8192 + 128),
        /* Find clients that vanished, and let clients look for us as often as they like. */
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
    TRY(relay_start(options->host, options->port, options->serving, options->service->is_for_probes,
                    server->handle, &server->relay));

    int error = pthread_create(&server->standby, NULL, standby_main, server);
    server->has_standby = error == 0;
    if (error == 0) {
        error = pthread_create(&server->acceptor, NULL, acceptor_main, server);
        server->has_acceptor = error == 0;
    }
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
        .mutex = PTHREAD_MUTEX_INITIALIZER,
        .call_ended = PTHREAD_COND_INITIALIZER,
        .standby_changed = PTHREAD_COND_INITIALIZER,
    };
    TAILQ_INIT(&server->wakeable);
    TAILQ_INIT(&server->on_standby);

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
    Accepted *accepted = NULL;

    if (server == NULL) {
        return;
    }

    pthread_mutex_lock(&server->mutex);
    TAILQ_FOREACH (accepted, &server->wakeable, link) {
        call_wake(&accepted->call);
    }
    pthread_mutex_unlock(&server->mutex);
}

/* Says whether any call is left. */
static bool end_idle_calls(Server *server)
{
    Accepted *accepted = NULL;

    pthread_mutex_lock(&server->mutex);
    TAILQ_FOREACH (accepted, &server->wakeable, link) {
        if (atomic_load(&accepted->call.is_idle)) {
            call_abort(&accepted->call, failure(STATUS_UNAVAILABLE, STOPPING));
        }
    }
    bool has_calls = server->call_count > 0;
    pthread_mutex_unlock(&server->mutex);
    return has_calls;
}

static void join_threads(Server *server)
{
    if (server->has_acceptor) {
        pthread_join(server->acceptor, NULL);
    }

    pthread_mutex_lock(&server->mutex);
    while (server->call_count > 0) {
        pthread_cond_wait(&server->call_ended, &server->mutex);
    }
    server->standby_ends = true;
    pthread_cond_signal(&server->standby_changed);
    pthread_mutex_unlock(&server->mutex);

    if (server->has_standby) {
        pthread_join(server->standby, NULL);
    }
}

void server_stop(Server *server, double closing_time)
{
    if (server == NULL) {
        return;
    }

    atomic_store(&server->is_stopping, true);
    if (system_seconds() < closing_time) {
        while ((end_idle_calls(server) || relay_has_unsent(server->relay)) &&
               system_seconds() < closing_time) {
            system_sleep(0.01);
        }
        system_sleep(GOODBYE_SECONDS);
    }

    /*
     * A server that is shutting down answers calls on their way with CANCELLED, which no client
     * retries. So the connections are cut first, which makes those calls UNAVAILABLE.
     */
    relay_stop(server->relay);
    grpc_completion_queue *notices = grpc_completion_queue_create_for_next(NULL);
    grpc_server_shutdown_and_notify(server->handle, notices, server);
    grpc_server_cancel_all_calls(server->handle);

    join_threads(server);
    relay_destroy(server->relay);
    destroy_queue(notices); /* Waits for the shutdown's notice. */
    grpc_server_destroy(server->handle);
    destroy_queue(server->queue);
    grpc_shutdown_blocking();
    free(server);
}
