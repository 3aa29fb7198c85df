/* Serves HTTP, with a thread for each connection. It knows nothing of the routes. */
#pragma once

#include "worker/http/server/request.h"

typedef struct HttpServer HttpServer;

typedef struct {
    Serving *serving;
    void (*handle)(HttpRequest *request); /* The handler must queue a response. */
    bool (*is_probe)(const char *path);   /* Probes are outside the budgets. */
    unsigned idle_seconds;                /* Zero means no timeout. */
    Origins origins;
} HttpOptions;

/* An IPv6 host is written in brackets. With port 0, http_server_port says which one was taken. */
Status http_server_start(const char *host, int port, const HttpOptions *options,
                         HttpServer **server);
int http_server_port(const HttpServer *server);

/*
 * Lets requests run until system_seconds reaches `closing_time`. Then it closes every connection,
 * and waits for their handlers to return. Accepts NULL.
 */
void http_server_stop(HttpServer *server, double closing_time);
