#include "worker/rpc/relay/peers.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>

void peers_init(Peers *peers, Budget *budget, bool is_for_probes)
{
    *peers = (Peers){budget, is_for_probes, PTHREAD_MUTEX_INITIALIZER};
    TAILQ_INIT(&peers->open);
    TAILQ_INIT(&peers->closing);
}

static bool take_place(Peers *peers)
{
    Budget *budget = peers->budget;

    return (!peers->is_for_probes || atomic_load(&budget->used) < budget->limit / 2) &&
           budget_take(budget, 1);
}

/* Returns the least recently used peer that has no call, or NULL. The caller holds the mutex. */
static Peer *find_idle(const Peers *peers, bool is_spare)
{
    Peer *peer = TAILQ_FIRST(&peers->open);

    while (peer != NULL && (peer->is_spare != is_spare || peer->holders > 1)) {
        peer = TAILQ_NEXT(peer, link);
    }
    return peer;
}

/* The id is random, so no other client can give this name as its own. */
static void name_owner(const Peer *peer, char name[MAX_OWNER_NAME + 1])
{
    snprintf(name, MAX_OWNER_NAME + 1, "connection %016" PRIx64,
             peer->connection.inflow.connection_id);
}

void peer_become_owner(Peer *peer, Loop *loop, char name[MAX_OWNER_NAME + 1])
{
    atomic_store(&peer->loop, loop);
    name_owner(peer, name);
}

static void free_sequences(Peer *peer)
{
    Loop *loop = atomic_load(&peer->loop);
    char name[MAX_OWNER_NAME + 1];

    if (loop != NULL) {
        name_owner(peer, name);
        loop_forget_owner(loop, name);
    }
}

/*
 * The caller holds the mutex. gRPC keeps a descriptor while a call lasts, so the place stays too.
 */
static void release_peer(Peers *peers, Peer *peer)
{
    if (--peer->holders > 0) {
        return;
    }

    if (peer->is_spare) {
        peers->departing_count--;
    } else {
        budget_give(peers->budget, 1);
    }
    free_sequences(peer);
    connection_destroy(&peer->connection);
    free(peer);
}

/* The caller holds the mutex. */
static void finish_closing(Peers *peers, Peer *peer)
{
    TAILQ_REMOVE(&peers->closing, peer, link);
    connection_close(&peer->connection);
    release_peer(peers, peer);
}

/* The caller holds the mutex. */
static void close_peer(Peers *peers, Peer *peer)
{
    TAILQ_REMOVE(&peers->open, peer, link);
    TAILQ_INSERT_TAIL(&peers->closing, peer, link);
    peer->is_open = false;
    peers->spare_count -= peer->is_spare;
    peers->departing_count += peer->is_spare;

    if (!connection_hang_up(&peer->connection)) {
        finish_closing(peers, peer);
    }
}

/* The caller holds the mutex. */
static void close_oldest_spare(Peers *peers)
{
    Peer *peer = find_idle(peers, true);

    for (Peer *next = TAILQ_FIRST(&peers->open); peer == NULL; next = TAILQ_NEXT(next, link)) {
        peer = next->is_spare ? next : NULL;
    }
    close_peer(peers, peer);
}

bool peers_have_room(Peers *peers)
{
    pthread_mutex_lock(&peers->mutex);
    bool has_room = peers->departing_count < GRPC_SPARE_CONNECTIONS;
    pthread_mutex_unlock(&peers->mutex);
    return has_room;
}

void peers_add(Peers *peers, Peer *peer)
{
    pthread_mutex_lock(&peers->mutex);
    atomic_init(&peer->loop, NULL);
    peer->holders = 1;
    peer->is_open = true;
    peer->is_spare = !take_place(peers);
    if (peer->is_spare && peers->spare_count == GRPC_SPARE_CONNECTIONS) {
        close_oldest_spare(peers);
    }
    peers->spare_count += peer->is_spare;
    TAILQ_INSERT_TAIL(&peers->open, peer, link);
    pthread_mutex_unlock(&peers->mutex);
}

void peers_close(Peers *peers, Peer *peer)
{
    pthread_mutex_lock(&peers->mutex);
    if (peer->is_open) {
        close_peer(peers, peer);
    } else {
        finish_closing(peers, peer);
    }
    pthread_mutex_unlock(&peers->mutex);
}

void peers_close_all(Peers *peers)
{
    pthread_mutex_lock(&peers->mutex);
    for (Peer *peer = TAILQ_FIRST(&peers->open), *next = NULL; peer != NULL; peer = next) {
        next = TAILQ_NEXT(peer, link);
        close_peer(peers, peer);
    }
    for (Peer *peer = TAILQ_FIRST(&peers->closing), *next = NULL; peer != NULL; peer = next) {
        next = TAILQ_NEXT(peer, link);
        finish_closing(peers, peer);
    }
    pthread_mutex_unlock(&peers->mutex);
}

void peers_cut_off(Peers *peers, Peer *peer)
{
    pthread_mutex_lock(&peers->mutex);
    if (peer->is_open) {
        shutdown(peer->connection.client.socket, SHUT_RDWR);
    }
    pthread_mutex_unlock(&peers->mutex);
}

bool peers_are_behind(Peers *peers)
{
    Peer *peer = NULL;
    bool is_behind = false;

    pthread_mutex_lock(&peers->mutex);
    TAILQ_FOREACH (peer, &peers->open, link) {
        is_behind |= atomic_load(&peer->connection.is_behind);
    }
    pthread_mutex_unlock(&peers->mutex);
    return is_behind;
}

/*
 * Gives a spare a place, if need be that of an idle connection, which stays open as a spare. The
 * caller holds the mutex.
 */
static Status promote(Peers *peers, Peer *spare)
{
    if (take_place(peers)) {
        peers->spare_count--;
    } else {
        Peer *idle = find_idle(peers, false);
        if (idle == NULL) {
            return failure(STATUS_RESOURCE_EXHAUSTED,
                           "too many connections have calls in progress; the limit is %zu",
                           (size_t)peers->budget->limit);
        }
        idle->is_spare = true;
    }
    spare->is_spare = false;
    return success();
}

/* The caller holds the mutex. */
static Status enter(Peers *peers, Origin origin, bool is_probe, Peer **entered)
{
    Peer *peer = TAILQ_FIRST(&peers->open);

    while (peer != NULL && peer->connection.inflow.connection_id != origin.connection_id) {
        peer = TAILQ_NEXT(peer, link);
    }
    if (peer == NULL) {
        return failure(STATUS_UNAVAILABLE, "the connection has closed");
    }
    if (peer->is_spare && !is_probe) {
        TRY(promote(peers, peer));
    }
    peer->holders++;
    *entered = peer;
    return success();
}

Status peers_enter(Peers *peers, Origin origin, bool is_probe, Peer **peer)
{
    pthread_mutex_lock(&peers->mutex);
    Status status = enter(peers, origin, is_probe, peer);
    pthread_mutex_unlock(&peers->mutex);
    return status;
}

void peers_leave(Peers *peers, Peer *peer)
{
    pthread_mutex_lock(&peers->mutex);
    if (peer->is_open) {
        TAILQ_REMOVE(&peers->open, peer, link);
        TAILQ_INSERT_TAIL(&peers->open, peer, link);
    }
    release_peer(peers, peer);
    pthread_mutex_unlock(&peers->mutex);
}
