/* Carries one client's bytes to gRPC and back, over a pair of sockets. Nothing here blocks. */
#pragma once

#include <grpc/grpc.h>

#include "worker/rpc/relay/inflow.h"
#include "worker/rpc/relay/tls.h"

typedef struct Connection Connection;

/* A socket that faces the client or gRPC. An event of the epoll set points to one. */
typedef struct {
    Connection *connection;
    int socket; /* Or -1. */
    SSL *session;
    uint32_t awaited; /* The events that the set reports. */
    Buffer unsent;    /* Until this is empty, the other side is not read. */
} Side;

struct Connection {
    grpc_server *server;
    int epoll;
    Side client;
    Side grpc; /* It gets its socket once the client has said something. */
    Inflow inflow;
    bool has_certificate; /* The client's. These two are set before its first call. */
    Digest certificate;
    atomic_bool is_behind; /* The client has yet to take bytes that gRPC has sent. */
};

/* It takes the socket. `tls` may be NULL. Close and destroy it whether or not this succeeds. */
bool connection_open(Connection *connection, int socket, Tls *tls, grpc_server *server, int epoll);

/* Does what an event of this side allows. False once the connection is over. */
bool connection_serve(Side *side);

/*
 * Closes the client's socket. If it gives true, gRPC has yet to notice and give up its descriptor:
 * go on serving until the connection is over again.
 */
bool connection_hang_up(Connection *connection);

/* Calls may use the inflow between these two. */
void connection_close(Connection *connection);
void connection_destroy(Connection *connection);
