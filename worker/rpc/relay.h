/*
 * The thread that accepts a gRPC port's connections, and stands between them and gRPC.
 *
 * gRPC's own listener has no limit on connections, and never accepts again once descriptors have
 * run out. This one keeps to a budget. Nobody can tell a probe from a client until it makes a call,
 * so past the budget a connection is a spare: it serves health checks, and makes way for newer
 * spares. For any other call it needs a place in the budget, which an idle connection gives up.
 */
#pragma once

#include <grpc/grpc.h>

#include "worker/rpc/inflow.h"
#include "worker/serving/serving.h"

typedef struct Relay Relay;
typedef struct Peer Peer; /* A connection, as its calls know it. */

/* A port for probes has no TLS, and leaves at least half of the budget to the main one. */
Status relay_start(const char *host, int port, Serving *serving, bool is_for_probes,
                   grpc_server *server, Relay **relay);
int relay_port(const Relay *relay);

/* Cuts all connections. Once every call has left, destroy it. Both accept NULL. */
void relay_stop(Relay *relay);
void relay_destroy(Relay *relay);

/* Whether some client has yet to take bytes that gRPC has sent. */
bool relay_has_unsent(const Relay *relay);

/* A call enters its connection, and leaves it at its end if this succeeds. */
Status relay_enter(Relay *relay, Origin origin, bool is_probe, Peer **peer);
void relay_leave(Relay *relay, Peer *peer);
Inflow *peer_inflow(Peer *peer);

/*
 * For the courier's thread. What gRPC sends from now until the courier is through its list goes
 * out together, so a pass costs one write for each connection, and not one for each token.
 */
void relay_gather(Relay *relay);
