/*
 * Keeps a port's connections within the budget. Only the relay's thread may call these functions,
 * except where a comment says otherwise.
 *
 * A health probe cannot be told from a client until it makes a call. So a connection beyond the
 * budget is accepted as a *spare*: it serves health checks, and is closed when newer spares need
 * room. For any other call it needs a *place* in the budget, which it may take from an idle
 * connection.
 */
#pragma once

#include "worker/engine/loop.h"
#include "worker/rpc/relay/connection.h"
#include "worker/serving/budget.h"

typedef struct Peer {
    Connection connection; /* This is first, so that a Connection can be cast to its Peer. */
    _Atomic(Loop *) loop;  /* The loop in which the connection owns Step sequences, or NULL. */

    /* The mutex of Peers guards the rest. */
    size_t holders; /* One for each call, and one for the relay until both sockets are closed. */
    bool is_open;
    bool is_spare;
    TAILQ_ENTRY(Peer) link;
} Peer;

typedef struct {
    Budget *budget;
    bool is_for_probes; /* The probes' port leaves at least half of the budget to the main port. */

    pthread_mutex_t mutex;
    TAILQ_HEAD(, Peer) open;    /* The least recently used is first. */
    TAILQ_HEAD(, Peer) closing; /* gRPC has yet to notice that their clients have gone. */
    size_t spare_count;         /* The spares in `open`. */
    size_t departing_count;     /* The spares that are closed but still take descriptors. */
} Peers;

void peers_init(Peers *peers, Budget *budget, bool is_for_probes);

/* Returns false while too many closed spares are waiting for gRPC to release their descriptors. */
bool peers_have_room(Peers *peers);

/* Takes ownership of a peer from malloc, whose connection is open. This may close a spare. */
void peers_add(Peers *peers, Peer *peer);

/* Call this each time that connection_serve returns false. */
void peers_close(Peers *peers, Peer *peer);
void peers_close_all(Peers *peers);

/* Whether some client has yet to take bytes that gRPC has sent. Any thread may ask. */
bool peers_are_behind(Peers *peers);

/* Any thread may cut off a client that takes no bytes. The relay then closes the connection. */
void peers_cut_off(Peers *peers, Peer *peer);

/*
 * Sets `name` to the owner that a connection uses for Step calls that name no owner. Those
 * sequences are freed when the connection has closed, since no other can reach them. Any thread may
 * call this.
 */
void peer_become_owner(Peer *peer, Loop *loop, char name[MAX_OWNER_NAME + 1]);

/* On any thread, a call finds and holds its connection. If that succeeds, it leaves at its end. */
Status peers_enter(Peers *peers, Origin origin, bool is_probe, Peer **peer);
void peers_leave(Peers *peers, Peer *peer);
