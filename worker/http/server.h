/* Accepts HTTP connections and gives each a thread. It knows nothing of the routes. */
#pragma once

#include "worker/http/request.h"
#include "worker/serving/security.h"

enum {
    MAX_HTTP_CONNECTIONS = 2048 /* For each listener. */
};

typedef struct HttpServer HttpServer;

typedef struct {
    void (*handle)(void *context, HttpRequest *request); /* It must respond. */
    void *context;
    const Security *security;
    KeepAlive keep_alive;
} HttpOptions;

/* An IPv6 host has brackets. With port 0, http_server_port says which one was taken. */
Status http_server_start(const char *host, int port, const HttpOptions *options,
                         HttpServer **server);
int http_server_port(const HttpServer *server);

/*
 * Lets requests run until `closing_time`, by system_seconds. Then it closes every connection, and
 * waits for their handlers to return. Accepts NULL.
 */
void http_server_stop(HttpServer *server, double closing_time);
