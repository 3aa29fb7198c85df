/*
 * A port's connections, and their places in the budget. Any thread may enter and leave; the rest is
 * for the relay's.
 *
 * Nobody can tell a probe from a client until it makes a call. So past the budget a connection is a
 * spare: it serves health checks, and makes way for newer spares. For any other call it needs a
 * place, which an idle connection gives up.
 */
#pragma once

#include "worker/engine/loop.h"
#include "worker/rpc/relay/connection.h"
#include "worker/serving/budget.h"

typedef struct Peer {
    Connection connection; /* First, so that a Connection leads to its Peer. */
    _Atomic(Loop *) loop;  /* Set once the connection owns Step sequences there. */

    /* Under the mutex of Peers. */
    size_t holders; /* Its calls, and the relay until both sockets are closed. */
    bool is_open;
    bool is_spare;
    TAILQ_ENTRY(Peer) link;
} Peer;

typedef struct {
    Budget *budget;
    bool is_for_probes; /* Then it leaves at least half of the budget to the main port. */

    pthread_mutex_t mutex;
    TAILQ_HEAD(, Peer) open;    /* That which was used longest ago is first. */
    TAILQ_HEAD(, Peer) closing; /* gRPC has yet to notice that their clients have gone. */
    size_t spare_count;         /* Among the open. */
    size_t departing_count;     /* Spares that are not open, and still take descriptors. */
} Peers;

void peers_init(Peers *peers, Budget *budget, bool is_for_probes);

/* False for a moment, while gRPC closes the spares that have made way. */
bool peers_have_room(Peers *peers);

/* It takes a peer from malloc, whose connection is open. It may close another. */
void peers_add(Peers *peers, Peer *peer);

/* Each time that connection_serve says that it is over. */
void peers_close(Peers *peers, Peer *peer);
void peers_close_all(Peers *peers);

/* Whether some client has yet to take bytes that gRPC has sent. Any thread may ask. */
bool peers_are_behind(Peers *peers);

/* Any thread may cut off a client that takes no bytes. The relay then closes the connection. */
void peers_cut_off(Peers *peers, Peer *peer);

/*
 * Gives the name under which a connection owns the Step sequences of calls that name no owner. They
 * are freed when it has closed, since no other connection can reach them.
 */
void peer_become_owner(Peer *peer, Loop *loop, char name[MAX_OWNER_NAME + 1]);

/* A call enters its connection, and leaves it at its end if this succeeds. */
Status peers_enter(Peers *peers, Origin origin, bool is_probe, Peer **peer);
void peers_leave(Peers *peers, Peer *peer);
