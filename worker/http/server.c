#include "worker/http/server.h"

#include <gnutls/gnutls.h>
#include <gnutls/x509.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/system.h"
#include "worker/serving/listeners.h"

#define CONNECTION_STACK_SIZE (2 * MEBIBYTE) /* JSON nested 2,048 deep is parsed by recursion. */

struct HttpServer {
    Listeners listeners;
    struct MHD_Daemon *daemons[MAX_LISTENERS]; /* Each takes one listener, and closes it. */
    HttpOptions options;
    const Secrets *secrets;
    atomic_size_t request_count;
};

/* Clients of this API expect a token to be enough, so a certificate is needed only without one. */
static bool needs_certificates(const Secrets *secrets)
{
    return secrets->client_authority.data != NULL && secrets->authorization.data == NULL;
}

static Status check_certificate(struct MHD_Connection *connection)
{
    gnutls_typed_vdata_st purpose = {GNUTLS_DT_KEY_PURPOSE_OID,
                                     (unsigned char *)GNUTLS_KP_TLS_WWW_CLIENT};
    gnutls_session_t session =
        MHD_get_connection_info(connection, MHD_CONNECTION_INFO_GNUTLS_SESSION)->tls_session;
    unsigned faults = 0;

    if (gnutls_certificate_verify_peers(session, &purpose, 1, &faults) != 0 || faults != 0) {
        return failure(STATUS_UNAUTHENTICATED,
                       "the client's certificate is missing or not trusted");
    }
    return success();
}

static Status authenticate(const HttpServer *server, struct MHD_Connection *connection)
{
    const char *header =
        MHD_lookup_connection_value(connection, MHD_HEADER_KIND, MHD_HTTP_HEADER_AUTHORIZATION);

    return needs_certificates(server->secrets)
               ? check_certificate(connection)
               : security_check_token(server->options.security,
                                      text_of(header != NULL ? header : ""));
}

/* libmicrohttpd calls this for the headers, for each piece of the body, and then once more. */
static enum MHD_Result on_progress(void *context, struct MHD_Connection *connection,
                                   const char *path, const char *method, const char *version,
                                   const char *data, size_t *size, void **state)
{
    HttpServer *server = context;
    HttpRequest *request = *state;
    (void)version;

    if (request == NULL) {
        *state = request =
            http_request_create(connection, method, path, &server->options.keep_alive);
        if (request == NULL) {
            return MHD_NO;
        }
        request->access = authenticate(server, connection);
        atomic_fetch_add(&server->request_count, 1);
        return MHD_YES;
    }
    if (*size > 0) {
        http_request_add_body(request, (Text){data, *size});
        *size = 0;
        return MHD_YES;
    }

    http_request_set_busy(request, true);
    server->options.handle(server->options.context, request);
    http_request_set_busy(request, false);
    return request->has_responded ? MHD_YES : MHD_NO;
}

static void on_end(void *context, struct MHD_Connection *connection, void **state,
                   enum MHD_RequestTerminationCode reason)
{
    HttpServer *server = context;
    (void)connection;
    (void)reason;

    atomic_fetch_sub(&server->request_count, *state != NULL);
    http_request_destroy(*state);
    *state = NULL;
}

static Status start_daemon(HttpServer *server, size_t index)
{
    const Secrets *secrets = server->secrets;
    bool has_tls = secrets->certificate.data != NULL;

    struct MHD_OptionItem options[] = {
        {MHD_OPTION_LISTEN_SOCKET, server->listeners.sockets[index]},
        {MHD_OPTION_CONNECTION_LIMIT, MAX_HTTP_CONNECTIONS},
        {MHD_OPTION_CONNECTION_TIMEOUT, server->options.keep_alive.idle_seconds},
        {MHD_OPTION_THREAD_STACK_SIZE, CONNECTION_STACK_SIZE},

        /* The list ends at the first that is not wanted. */
        {has_tls ? MHD_OPTION_HTTPS_MEM_CERT : MHD_OPTION_END, 0, secrets->certificate.data},
        {MHD_OPTION_HTTPS_MEM_KEY, 0, secrets->key.data},
        {MHD_OPTION_HTTPS_PRIORITIES, 0, "NORMAL:-VERS-TLS1.0:-VERS-TLS1.1"},
        {needs_certificates(secrets) ? MHD_OPTION_HTTPS_MEM_TRUST : MHD_OPTION_END, 0,
         secrets->client_authority.data},
        {MHD_OPTION_END},
    };
    server->daemons[index] =
        MHD_start_daemon(MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD |
                             MHD_USE_ITC | (has_tls ? MHD_USE_TLS : 0),
                         0, NULL, NULL, on_progress, server, MHD_OPTION_NOTIFY_COMPLETED, on_end,
                         server, MHD_OPTION_ARRAY, options, MHD_OPTION_END);

    return server->daemons[index] != NULL
               ? success()
               : failure(STATUS_UNAVAILABLE, "cannot start the HTTP server");
}

Status http_server_start(const char *host, int port, const HttpOptions *options,
                         HttpServer **started)
{
    HttpServer *server = malloc(sizeof *server);
    if (server == NULL) {
        return out_of_memory("the HTTP server");
    }

    *server = (HttpServer){.options = *options, .secrets = security_share(options->security)};
    Status status = listeners_open(host, port, &server->listeners);
    for (size_t index = 0; index < server->listeners.count && !failed(status); index++) {
        status = start_daemon(server, index);
    }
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
    for (size_t index = 0; index < server->listeners.count; index++) {
        if (server->daemons[index] != NULL) {
            MHD_stop_daemon(server->daemons[index]);
        } else {
            close(server->listeners.sockets[index]);
        }
    }
    secrets_release(server->secrets);
    free(server);
}
