/* Accepts gRPC calls and gives each a thread. It knows nothing of the services. */
#pragma once

#include "worker/rpc/call.h"

enum {
    MAX_CALLS = 2048,
    MAX_EXTRA_PROBES = 256, /* Health calls that may have a thread beyond that. */
};

typedef enum {
    CALL_WORK,
    CALL_WATCH, /* A probe: it is served on a spare connection, and past MAX_CALLS. */
    CALL_CHECK, /* A brief probe, which is served even when no thread can be started. */
} CallKind;

typedef struct {
    Status (*handle)(const Serving *serving, Call *call); /* Gives a whole call's final status. */
    CallKind (*classify)(Text method);
    bool is_for_probes; /* See relay_start. */
} Service;

typedef struct {
    const char *host;
    int port; /* With 0, server_port says which one was taken. */
    const Service *service;
    Serving *serving;
    double connection_age; /* Seconds until a client is told to connect again. Zero: never. */
} ServerOptions;

typedef struct Server Server;

Status server_start(const ServerOptions *options, Server **server);
int server_port(const Server *server);

/* Wakes every call in progress. Accepts NULL. */
void server_wake_calls(Server *server);

/*
 * Refuses new calls, and lets busy ones run until `closing_time`, by system_seconds. Then it
 * cancels all, and waits for their handlers to return. Accepts NULL.
 */
void server_stop(Server *server, double closing_time);
