#include "worker/http/server/server.h"

#include <limits.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/cancellation.h"
#include "common/system.h"
#include "worker/http/server/acceptor.h"
#include "worker/http/server/tls.h"

struct HttpServer {
    HttpOptions options;
    Listeners listeners;
    Connections *connections;
    Tls *tls; /* NULL for plain HTTP. */
    struct MHD_Daemon *daemon;
    Acceptor *acceptor;
    atomic_size_t request_count;
};

/* What the server keeps for a connection. */
typedef struct {
    Connection *connection;
    Credentials *credentials; /* NULL without TLS. */
} Peer;

static gnutls_session_t session_of(const HttpServer *server, struct MHD_Connection *handle)
{
    return server->tls != NULL
               ? MHD_get_connection_info(handle, MHD_CONNECTION_INFO_GNUTLS_SESSION)->tls_session
               : NULL;
}

/* Returns NULL if out of memory. The connection is then closed at its first request. */
static Peer *create_peer(HttpServer *server, struct MHD_Connection *handle)
{
    int socket = MHD_get_connection_info(handle, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    Peer *peer = calloc(1, sizeof *peer);

    if (peer == NULL ||
        (peer->connection = connections_claim(server->connections, socket)) == NULL) {
        free(peer);
        return NULL;
    }
    if (server->tls != NULL) {
        peer->credentials = tls_begin_session(server->tls, session_of(server, handle));
    }
    return peer;
}

/*
 * libmicrohttpd calls this before a connection's thread starts, and again once the thread and the
 * TLS session are gone.
 */
static void on_connection(void *context, struct MHD_Connection *handle, void **state,
                          enum MHD_ConnectionNotificationCode event)
{
    HttpServer *server = context;
    Peer *peer = *state;

    if (event == MHD_CONNECTION_NOTIFY_STARTED) {
        *state = create_peer(server, handle);
    } else if (peer != NULL) {
        if (peer->credentials != NULL) {
            tls_release(server->tls, peer->credentials);
        }
        connection_remove(peer->connection);
        free(peer);
    }
}

static Status authenticate(const HttpServer *server, const HttpRequest *request)
{
    return server->tls != NULL && tls_needs_certificates(server->tls)
               ? tls_check_client(server->tls, request->session)
               : security_check_token(request->serving->security,
                                      text_of(http_header(request, MHD_HTTP_HEADER_AUTHORIZATION)),
                                      text_of(http_header(request, "X-Api-Key")));
}

/* Returns NULL if out of memory. */
static HttpRequest *open_request(HttpServer *server, struct MHD_Connection *handle,
                                 const char *path, const char *method, const char *version)
{
    const Peer *peer =
        MHD_get_connection_info(handle, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
    HttpRequest *request = peer != NULL ? malloc(sizeof *request) : NULL;

    if (request == NULL) {
        return NULL;
    }
    *request = (HttpRequest){
        .serving = server->options.serving,
        .connection = peer->connection,
        .handle = handle,
        .session = session_of(server, handle),
        .idle_seconds = server->options.idle_seconds,
        .origins = server->options.origins,
        .method = method,
        .path = path,
        .is_probe = server->options.is_probe(path),
        .takes_chunks = strcmp(version, MHD_HTTP_VERSION_1_0) != 0,
    };
    request->access = authenticate(server, request);
    http_request_admit(request);
    atomic_fetch_add(&server->request_count, 1);
    return request;
}

static Status check_still_wanted(void *context)
{
    const HttpRequest *request = context;

    TRY(connection_check(request->connection));
    return serving_check_deadline(request->serving);
}

static enum MHD_Result answer(const HttpServer *server, HttpRequest *request)
{
    http_request_set_busy(request, true);
    cancellation_set((Cancellation){check_still_wanted, request});
    server->options.handle(request);
    cancellation_set((Cancellation){0});
    http_request_set_busy(request, false);

    return request->has_responded ? MHD_YES : MHD_NO;
}

/*
 * libmicrohttpd calls this for the headers, for each piece of the body, and then once more. It
 * takes a response only at the first call and at the last.
 */
static enum MHD_Result on_progress(void *context, struct MHD_Connection *handle, const char *path,
                                   const char *method, const char *version, const char *data,
                                   size_t *size, void **state)
{
    HttpServer *server = context;
    HttpRequest *request = *state;

    if (request == NULL) {
        *state = request = open_request(server, handle, path, method, version);
        if (request == NULL) {
            return MHD_NO;
        }
        return request->is_cut_short ? answer(server, request) : MHD_YES;
    }
    if (*size > 0) {
        http_request_add_body(request, (Text){data, *size});
        *size = 0;
        return MHD_YES;
    }
    return answer(server, request);
}

static void on_end(void *context, struct MHD_Connection *handle, void **state,
                   enum MHD_RequestTerminationCode reason)
{
    HttpServer *server = context;
    HttpRequest *request = *state;
    (void)handle;
    (void)reason;

    if (request != NULL) {
        http_request_end(request);
        atomic_fetch_sub(&server->request_count, 1);
        http_request_linger(request);
    }
    free(request);
    *state = NULL;
}

static Status start_daemon(HttpServer *server)
{
    const Secrets *secrets = security_share(server->options.serving->security);
    bool has_tls = server->tls != NULL;

    struct MHD_OptionItem options[] = {
        {MHD_OPTION_CONNECTION_LIMIT, INT_MAX}, /* The acceptor keeps to the budget. */
        {MHD_OPTION_CONNECTION_TIMEOUT, server->options.idle_seconds},
        {MHD_OPTION_THREAD_STACK_SIZE, REQUEST_STACK_SIZE},

        /* The daemon must start with a certificate, though each session then gets the newest. */
        {has_tls ? MHD_OPTION_HTTPS_MEM_CERT : MHD_OPTION_END, 0, secrets->certificate.data},
        {MHD_OPTION_HTTPS_MEM_KEY, 0, secrets->key.data},
        {MHD_OPTION_HTTPS_PRIORITIES, 0, "NORMAL:-VERS-TLS1.0:-VERS-TLS1.1"},
        {MHD_OPTION_END},
    };
    server->daemon =
        MHD_start_daemon(MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD |
                             MHD_USE_NO_LISTEN_SOCKET | MHD_USE_ITC | (has_tls ? MHD_USE_TLS : 0),
                         0, NULL, NULL, on_progress, server, MHD_OPTION_NOTIFY_COMPLETED, on_end,
                         server, MHD_OPTION_NOTIFY_CONNECTION, on_connection, server,
                         MHD_OPTION_ARRAY, options, MHD_OPTION_END);
    secrets_release(secrets);

    return server->daemon != NULL ? success()
                                  : failure(STATUS_UNAVAILABLE, "cannot start the HTTP server");
}

static Status start(HttpServer *server, const char *host, int port)
{
    Serving *serving = server->options.serving;

    TRY(listeners_open(host, port, &server->listeners));
    TRY(connections_create(serving->budgets, &server->connections));
    if (security_has_tls(serving->security)) {
        TRY(tls_create(serving->security, &server->tls));
    }
    TRY(start_daemon(server));

    AcceptorOptions options = {&server->listeners, server->connections, server->daemon,
                               &serving->fault};
    return acceptor_start(&options, &server->acceptor);
}

Status http_server_start(const char *host, int port, const HttpOptions *options,
                         HttpServer **started)
{
    HttpServer *server = malloc(sizeof *server);
    if (server == NULL) {
        return out_of_memory("the HTTP server");
    }

    *server = (HttpServer){.options = *options};
    Status status = start(server, host, port);
    if (failed(status)) {
        http_server_stop(server, 0);
        return status;
    }
    *started = server;
    return success();
}

int http_server_port(const HttpServer *server)
{
    return server->listeners.port;
}

void http_server_stop(HttpServer *server, double closing_time)
{
    if (server == NULL) {
        return;
    }

    while (atomic_load(&server->request_count) > 0 && system_seconds() < closing_time) {
        system_sleep(0.01);
    }
    acceptor_stop(server->acceptor);
    for (size_t index = 0; index < server->listeners.count; index++) {
        close(server->listeners.sockets[index]);
    }

    if (server->daemon != NULL) {
        connections_hang_up(server->connections);
        MHD_stop_daemon(server->daemon);
    }
    tls_destroy(server->tls);
    connections_destroy(server->connections);
    free(server);
}
