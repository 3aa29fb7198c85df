/*
 * The relay is a thread that accepts a gRPC port's connections and proxies them to gRPC.
 *
 * gRPC's own listener has no limit on connections, and never accepts again once descriptors have
 * run out. The relay keeps to a budget, and does TLS with the newest certificates.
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

/*
 * relay_stop closes all connections. Destroy the relay once every call has ended. Both accept NULL.
 */
void relay_stop(Relay *relay);
void relay_destroy(Relay *relay);

/*
 * Only the output thread calls this. The relay holds back what gRPC sends until that thread has
 * served its current recipients, or for at most 10 ms. So a pass costs one write for each
 * connection, and not one for each token.
 */
void relay_gather(Relay *relay);
