/*
 * The thread that accepts a gRPC port's connections, and stands between them and gRPC.
 *
 * gRPC's own listener has no limit on connections, and never accepts again once descriptors have
 * run out. This one keeps to a budget, and does TLS with the newest certificates.
 */
#pragma once

#include <grpc/grpc.h>

#include "worker/rpc/relay/peers.h"
#include "worker/serving/serving.h"

typedef struct Relay Relay;

/* A port for probes has no TLS. */
Status relay_start(const char *host, int port, Serving *serving, bool is_for_probes,
                   grpc_server *server, Relay **relay);
int relay_port(const Relay *relay);
Peers *relay_peers(Relay *relay);

/* Cuts all connections. Once every call has left, destroy it. Both accept NULL. */
void relay_stop(Relay *relay);
void relay_destroy(Relay *relay);

/*
 * For the output thread's thread. What gRPC sends from now until the output thread is through its
 * list goes out together, so a pass costs one write for each connection, and not one for each
 * token.
 */
void relay_gather(Relay *relay);
