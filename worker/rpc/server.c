#include "worker/rpc/server.h"

#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <sys/queue.h>
#include <unistd.h>

#include "common/system.h"
#include "worker/rpc/plumbing.h"

#define GOODBYE_SECONDS 0.2 /* For clients to read their last bytes. */
#define CALL_STACK_SIZE MEBIBYTE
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
    int port;
    ServerOptions options;
    pthread_t acceptor;
    bool has_acceptor;
    atomic_bool is_stopping;

    pthread_mutex_t mutex;
    pthread_cond_t thread_ended;
    TAILQ_HEAD(, Accepted) wakeable;
    size_t thread_count;
};

static void destroy_accepted(Accepted *accepted)
{
    grpc_call_details_destroy(&accepted->details);
    grpc_metadata_array_destroy(&accepted->metadata);
    call_destroy(&accepted->call);
    free(accepted);
}

static Text find_header(const grpc_metadata_array *headers, const char *name)
{
    for (size_t index = 0; index < headers->count; index++) {
        if (text_equals(text_of_slice(&headers->metadata[index].key), text_of(name))) {
            return text_of_slice(&headers->metadata[index].value);
        }
    }
    return text_of("");
}

static void *call_main(void *argument)
{
    Accepted *accepted = argument;
    Server *server = accepted->server;

    accepted->call.method = text_of_slice(&accepted->details.method);
    accepted->call.authorization = find_header(&accepted->metadata, "authorization");
    call_begin(&accepted->call);
    Status status = server->options.handle(server->options.context, &accepted->call);

    pthread_mutex_lock(&server->mutex);
    TAILQ_REMOVE(&server->wakeable, accepted, link);
    pthread_mutex_unlock(&server->mutex);

    call_finish(&accepted->call, status);
    destroy_accepted(accepted);

    pthread_mutex_lock(&server->mutex);
    server->thread_count--;
    pthread_cond_signal(&server->thread_ended);
    pthread_mutex_unlock(&server->mutex);
    return NULL;
}

static bool start_call_thread(Server *server, Accepted *accepted)
{
    pthread_attr_t attributes;
    pthread_t thread;

    pthread_attr_init(&attributes);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    pthread_attr_setstacksize(&attributes, CALL_STACK_SIZE);

    pthread_mutex_lock(&server->mutex);
    bool started = server->thread_count < MAX_CALLS &&
                   pthread_create(&thread, &attributes, call_main, accepted) == 0;
    if (started) {
        TAILQ_INSERT_TAIL(&server->wakeable, accepted, link);
        server->thread_count++;
    }
    pthread_mutex_unlock(&server->mutex);

    pthread_attr_destroy(&attributes);
    return started;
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
    call_init(&accepted->call);
    grpc_call_details_init(&accepted->details);
    grpc_metadata_array_init(&accepted->metadata);

    if (grpc_server_request_call(server->handle, &accepted->call.handle, &accepted->details,
                                 &accepted->metadata, accepted->call.queue, server->queue,
                                 accepted) != GRPC_CALL_OK ||
        !grpc_completion_queue_next(server->queue, gpr_inf_future(GPR_CLOCK_MONOTONIC), NULL)
             .success) {
        destroy_accepted(accepted);
        return NULL;
    }
    return accepted;
}

static Status admit_call(Server *server, Accepted *accepted)
{
    if (atomic_load(&server->is_stopping)) {
        return failure(STATUS_UNAVAILABLE, STOPPING);
    }
    if (!start_call_thread(server, accepted)) {
        return failure(STATUS_RESOURCE_EXHAUSTED, "too many calls are in progress; the limit is %d",
                       MAX_CALLS);
    }
    return success();
}

static void *acceptor_main(void *argument)
{
    Server *server = argument;

    for (Accepted *accepted = NULL; (accepted = accept_call(server)) != NULL;) {
        Status status = admit_call(server, accepted);
        if (failed(status)) {
            call_finish(&accepted->call, status);
            destroy_accepted(accepted);
        }
    }
    return NULL;
}

static grpc_server *create_handle(const ServerOptions *options)
{
    /* To gRPC, INT_MAX is for ever. */
    double age = options->connection_age > 0 ? ceil(options->connection_age * 1e3) : INFINITY;
    grpc_arg arguments[] = {
        integer_argument(GRPC_ARG_MAX_RECEIVE_MESSAGE_LENGTH, (int)options->largest_request),
        /* Otherwise a second worker would share a busy port without a word. */
        integer_argument(GRPC_ARG_ALLOW_REUSEPORT, 0),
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

static grpc_server_credentials *create_credentials(const Security *security)
{
    if (security == NULL || !security_has_tls(security)) {
        return grpc_insecure_server_credentials_create();
    }

    const Secrets *secrets = security_share(security);
    grpc_ssl_pem_key_cert_pair own = {secrets->key.data, secrets->certificate.data};
    const char *authority = secrets->client_authority.data;
    grpc_server_credentials *credentials = grpc_ssl_server_credentials_create_ex(
        authority, &own, 1,
        authority != NULL ? GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY
                          : GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE,
        NULL);

    secrets_release(secrets);
    return credentials;
}

static Status listen_and_accept(Server *server, const char *address)
{
    grpc_server_credentials *credentials = create_credentials(server->options.security);

    grpc_server_register_completion_queue(server->handle, server->queue, NULL);
    server->port = grpc_server_add_http2_port(server->handle, address, credentials);
    grpc_server_credentials_release(credentials);
    grpc_server_start(server->handle);

    if (server->port == 0) {
        return failure(STATUS_UNAVAILABLE,
                       "cannot listen on %s: the port is in use, or the address is not this "
                       "machine's",
                       address);
    }

    int error = pthread_create(&server->acceptor, NULL, acceptor_main, server);
    server->has_acceptor = error == 0;
    return error == 0 ? success() : status_from_errno(error, "starting the server's thread");
}

Status server_start(const char *address, const ServerOptions *options, Server **started)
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
        .thread_ended = PTHREAD_COND_INITIALIZER,
    };
    TAILQ_INIT(&server->wakeable);

    Status status = listen_and_accept(server, address);
    if (failed(status)) {
        server_stop(server, 0);
        return status;
    }
    *started = server;
    return success();
}

int server_port(const Server *server)
{
    return server->port;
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
            grpc_call_cancel_with_status(accepted->call.handle, GRPC_STATUS_UNAVAILABLE, STOPPING,
                                         NULL);
        }
    }
    bool has_calls = server->thread_count > 0;
    pthread_mutex_unlock(&server->mutex);
    return has_calls;
}

void server_stop(Server *server, double closing_time)
{
    if (server == NULL) {
        return;
    }

    atomic_store(&server->is_stopping, true);
    if (system_seconds() < closing_time) {
        while (end_idle_calls(server) && system_seconds() < closing_time) {
            system_sleep(0.01);
        }
        system_sleep(GOODBYE_SECONDS);
    }

    /*
     * A server that is shutting down answers calls on their way with CANCELLED, which no client
     * retries. So the connections are cut first, which makes those calls UNAVAILABLE, and then
     * again for any that were opened in between.
     */
    grpc_completion_queue *notices = grpc_completion_queue_create_for_next(NULL);
    grpc_server_cancel_all_calls(server->handle);
    grpc_server_shutdown_and_notify(server->handle, notices, server);
    grpc_server_cancel_all_calls(server->handle);

    if (server->has_acceptor) {
        pthread_join(server->acceptor, NULL);
    }

    pthread_mutex_lock(&server->mutex);
    while (server->thread_count > 0) {
        pthread_cond_wait(&server->thread_ended, &server->mutex);
    }
    pthread_mutex_unlock(&server->mutex);

    destroy_queue(notices); /* Waits for the shutdown's notice. */
    grpc_server_destroy(server->handle);
    destroy_queue(server->queue);
    grpc_shutdown_blocking();
    free(server);
}
