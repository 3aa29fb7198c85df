/* Accepts gRPC calls on one port. It knows nothing of the services. */
#pragma once

#include "worker/rpc/calls/call_threads.h"

typedef struct {
    const char *host;
    int port; /* With 0, server_port says which one was taken. */
    const Service *service;
    Serving *serving;
    double connection_age; /* The seconds until a client is told to reconnect, or zero for never. */
} ServerOptions;

typedef struct Server Server;

Status server_start(const ServerOptions *options, Server **server);
int server_port(const Server *server);

/* Wakes every call in progress. Accepts NULL. */
void server_wake_calls(Server *server);

/*
 * Refuses new calls, and lets busy ones run until system_seconds reaches `closing_time`. Then it
 * cancels all calls, and waits for their handlers to return. Accepts NULL.
 */
void server_stop(Server *server, double closing_time);
