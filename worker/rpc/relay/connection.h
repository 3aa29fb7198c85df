/* Carries one client's bytes to gRPC and back, over a pair of sockets. Nothing here blocks. */
#pragma once

#include <grpc/grpc.h>

#include "worker/rpc/relay/inflow.h"
#include "worker/rpc/relay/tls.h"

typedef struct Connection Connection;

/* One of a connection's two sockets: the client's or gRPC's. Each epoll event points to a Side. */
typedef struct {
    Connection *connection;
    int socket; /* -1 while there is none. */
    SSL *session;
    uint32_t awaited; /* The events that epoll is watching for. */
    Buffer unsent;    /* Until this is empty, the other side is not read. */
} Side;

struct Connection {
    grpc_server *server;
    int epoll;
    Side client;
    Side grpc; /* This side gets its socket once the client has sent something. */
    Inflow inflow;

    /* Whether the client has shown a certificate, and its digest. Both are set before any call. */
    bool has_certificate;
    Digest certificate;
    atomic_bool is_behind; /* The client has yet to take bytes that gRPC has sent. */
};

/* Takes ownership of the socket. `tls` may be NULL. Close and destroy it even if this fails. */
bool connection_open(Connection *connection, int socket, Tls *tls, grpc_server *server, int epoll);

/* Reads and writes what it can after an event on this side. False once the connection is over. */
bool connection_serve(Side *side);

/*
 * Closes the client's socket. Returns true if gRPC has yet to notice and close its descriptor: keep
 * calling connection_serve until that returns false again.
 */
bool connection_hang_up(Connection *connection);

/* Calls may still use `inflow` after connection_close, until connection_destroy. */
void connection_close(Connection *connection);
void connection_destroy(Connection *connection);
