/* Accepts gRPC calls and gives each a thread. It knows nothing of the services. */
#pragma once

#include "common/sizes.h"
#include "worker/rpc/call.h"
#include "worker/serving/security.h"

#define MAX_REQUEST_SIZE ((256 + 17) * MEBIBYTE) /* An inline adapter, with its config. */

enum {
    MAX_CALLS = 2048
};

typedef struct Server Server;

typedef struct {
    Status (*handle)(void *context,
                     Call *call); /* Runs a whole call, and gives its final status. */
    void *context;
    size_t largest_request;
    const Security *security; /* For its certificates; or NULL. */
    double connection_age;    /* Seconds until a client is told to connect again. Zero: never. */
} ServerOptions;

/* `address` is HOST:PORT. With port 0, server_port says which one was taken. */
Status server_start(const char *address, const ServerOptions *options, Server **server);
int server_port(const Server *server);

/* Wakes every call in progress. Accepts NULL. */
void server_wake_calls(Server *server);

/*
 * Refuses new calls, and lets busy ones run until `closing_time`, by system_seconds. Then it
 * cancels all, and waits for their handlers to return. Accepts NULL.
 */
void server_stop(Server *server, double closing_time);
