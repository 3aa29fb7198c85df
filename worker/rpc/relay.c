#include "worker/rpc/relay.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/log.h"
#include "common/system.h"
#include "worker/rpc/connection.h"
#include "worker/serving/listeners.h"

#define PAUSE_SECONDS 0.1 /* Between tries to accept, while descriptors or memory are short. */
#define LONGEST_GATHERING 0.01

enum {
    EVENTS_PER_TURN = 64
};

struct Peer {
    Connection connection; /* First, so that a Connection leads to its Peer. */

    /* Under the relay's mutex. */
    size_t holders; /* Its calls, and the relay until it is closed. */
    bool is_spare;
    TAILQ_ENTRY(Peer) link;
};

struct Relay {
    Serving *serving;
    Budget *budget;
    bool is_for_probes;
    grpc_server *server;
    Listeners listeners;
    int epoll;
    int stop_event;
    pthread_t thread;
    bool has_thread;
    atomic_bool is_stopping;
    atomic_size_t backed_up_count; /* Connections with bytes that their clients have not taken. */

    /* The thread's own. */
    Tls tls;
    double resume_time; /* Accepting is paused until then. Zero: it is not. */
    bool has_warned;

    pthread_mutex_t mutex;
    TAILQ_HEAD(, Peer) peers; /* The open ones. That which was used longest ago is first. */
    size_t spare_count;

    pthread_cond_t gathered;
    atomic_bool is_gathering;
    size_t gathering_count; /* Of those that have ended. */
    Recipient last_in_line;
};

static bool take_place(Relay *relay)
{
    Budget *budget = relay->budget;

    return (!relay->is_for_probes || atomic_load(&budget->used) < budget->limit / 2) &&
           budget_take(budget, 1);
}

/* With the mutex. Gives the one that has had no call for longest, or NULL. */
static Peer *find_idle(const Relay *relay, bool is_spare)
{
    Peer *peer = TAILQ_FIRST(&relay->peers);

    while (peer != NULL && (peer->is_spare != is_spare || peer->holders > 1)) {
        peer = TAILQ_NEXT(peer, link);
    }
    return peer;
}

/* With the mutex. */
static void release_peer(Peer *peer)
{
    if (--peer->holders == 0) {
        connection_destroy(&peer->connection);
        free(peer);
    }
}

static bool is_open(const Peer *peer)
{
    return peer->connection.client.socket >= 0;
}

static bool is_backed_up(const Peer *peer)
{
    return peer->connection.client.unsent.size > 0;
}

/* With the mutex. */
static void close_peer(Relay *relay, Peer *peer)
{
    atomic_fetch_sub(&relay->backed_up_count, is_backed_up(peer));
    connection_close(&peer->connection);

    TAILQ_REMOVE(&relay->peers, peer, link);
    if (peer->is_spare) {
        relay->spare_count--;
    } else {
        budget_give(relay->budget, 1);
    }
    release_peer(peer);
}

/* With the mutex. */
static void close_oldest_spare(Relay *relay)
{
    Peer *peer = find_idle(relay, true);

    for (Peer *next = TAILQ_FIRST(&relay->peers); peer == NULL; next = TAILQ_NEXT(next, link)) {
        peer = next->is_spare ? next : NULL;
    }
    close_peer(relay, peer);
}

static void add_peer(Relay *relay, int socket)
{
    Peer *peer = malloc(sizeof *peer);
    if (peer == NULL) {
        close(socket);
        return;
    }

    Tls *tls = relay->tls.context != NULL ? &relay->tls : NULL;
    bool is_usable = connection_open(&peer->connection, socket, tls, relay->server, relay->epoll);

    pthread_mutex_lock(&relay->mutex);
    peer->holders = 1;
    peer->is_spare = !take_place(relay);
    if (peer->is_spare && relay->spare_count == GRPC_SPARE_CONNECTIONS) {
        close_oldest_spare(relay);
    }
    relay->spare_count += peer->is_spare;
    TAILQ_INSERT_TAIL(&relay->peers, peer, link);
    if (!is_usable) {
        close_peer(relay, peer);
    }
    pthread_mutex_unlock(&relay->mutex);
}

/* The events of listeners, and the one for stopping, point to nothing. */
static bool watch_listeners(Relay *relay, int operation)
{
    bool has_succeeded = true;

    for (size_t index = 0; index < relay->listeners.count; index++) {
        has_succeeded &= epoll_ctl(relay->epoll, operation, relay->listeners.sockets[index],
                                   &(struct epoll_event){EPOLLIN}) == 0;
    }
    return has_succeeded;
}

/* Other errors than these are about the one connection, which has already gone. */
static void handle_accept_error(Relay *relay, int error)
{
    bool is_dead = error == EBADF || error == EINVAL || error == ENOTSOCK;

    if (!is_dead && error != EMFILE && error != ENFILE && error != ENOBUFS && error != ENOMEM) {
        return;
    }
    if (is_dead) {
        atomic_store(&relay->serving->fault, "a gRPC listener has died");
    }
    if (!relay->has_warned) {
        log_warning("cannot accept gRPC connections on port %d: %s", relay->listeners.port,
                    strerror(error));
    }
    relay->has_warned = true;
    watch_listeners(relay, EPOLL_CTL_DEL);
    relay->resume_time = system_seconds() + PAUSE_SECONDS;
}

/* One for each turn, so that a probe is heard before a crowd behind it takes its spare place. */
static void accept_connections(Relay *relay)
{
    for (size_t index = 0; index < relay->listeners.count; index++) {
        int socket =
            accept4(relay->listeners.sockets[index], NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);

        if (socket >= 0) {
            relay->has_warned = false;
            add_peer(relay, socket);
        } else {
            handle_accept_error(relay, errno);
        }
    }
}

static void resume_accepting(Relay *relay)
{
    if (relay->resume_time == 0 || system_seconds() < relay->resume_time) {
        return;
    }

    relay->resume_time = 0;
    if (!watch_listeners(relay, EPOLL_CTL_ADD)) {
        handle_accept_error(relay, ENOMEM);
    }
}

/* Says whether the connection is still there. */
static bool serve_side(Relay *relay, Side *side)
{
    Peer *peer = (Peer *)side->connection;
    size_t was_backed_up = is_backed_up(peer);
    bool goes_on = connection_serve(side);

    atomic_fetch_add(&relay->backed_up_count, is_backed_up(peer) - was_backed_up);
    if (!goes_on) {
        pthread_mutex_lock(&relay->mutex);
        close_peer(relay, peer);
        pthread_mutex_unlock(&relay->mutex);
    }
    return goes_on;
}

static void await_gathering(Relay *relay)
{
    double end = system_seconds() + LONGEST_GATHERING;

    pthread_mutex_lock(&relay->mutex);
    size_t count = relay->gathering_count;
    while (atomic_load(&relay->is_gathering) && relay->gathering_count == count &&
           system_seconds() < end) {
        system_wait_until(&relay->gathered, &relay->mutex, end);
    }
    pthread_mutex_unlock(&relay->mutex);
}

static void take_turn(Relay *relay)
{
    struct epoll_event events[EVENTS_PER_TURN];
    int timeout = relay->resume_time > 0 ? (int)(PAUSE_SECONDS * 1e3) : -1;
    int count = epoll_wait(relay->epoll, events, EVENTS_PER_TURN, timeout);
    bool has_callers = false;

    await_gathering(relay);

    /* Later events may be a closed connection's, so they wait for the next turn. */
    for (int index = 0; index < count; index++) {
        if (events[index].data.ptr == NULL) {
            has_callers = true;
        } else if (!serve_side(relay, events[index].data.ptr)) {
            break;
        }
    }
    if (has_callers) {
        accept_connections(relay);
    }
    resume_accepting(relay);
}

static void *relay_main(void *argument)
{
    Relay *relay = argument;

    while (!atomic_load(&relay->is_stopping)) {
        take_turn(relay);
    }
    return NULL;
}

static void end_gathering(void *context)
{
    Relay *relay = context;

    pthread_mutex_lock(&relay->mutex);
    atomic_store(&relay->is_gathering, false);
    relay->gathering_count++;
    pthread_mutex_unlock(&relay->mutex);
    pthread_cond_signal(&relay->gathered);
}

void relay_gather(Relay *relay)
{
    if (!atomic_exchange(&relay->is_gathering, true)) {
        courier_list(loop_courier(relay->serving->loop), &relay->last_in_line);
    }
}

static Status begin_relaying(Relay *relay, const char *host, int port)
{
    if (!relay->is_for_probes && security_has_tls(relay->serving->security)) {
        TRY(tls_refresh(&relay->tls));
    }
    TRY(listeners_open(host, port, &relay->listeners));

    relay->epoll = epoll_create1(EPOLL_CLOEXEC);
    relay->stop_event = eventfd(0, EFD_CLOEXEC);
    if (relay->epoll < 0 || relay->stop_event < 0 || !watch_listeners(relay, EPOLL_CTL_ADD) ||
        epoll_ctl(relay->epoll, EPOLL_CTL_ADD, relay->stop_event, &(struct epoll_event){EPOLLIN}) !=
            0) {
        return status_from_errno(errno, "listening for gRPC");
    }

    int error = pthread_create(&relay->thread, NULL, relay_main, relay);
    relay->has_thread = error == 0;
    return error == 0 ? success() : status_from_errno(error, "starting the listener's thread");
}

Status relay_start(const char *host, int port, Serving *serving, bool is_for_probes,
                   grpc_server *server, Relay **started)
{
    Relay *relay = malloc(sizeof *relay);
    if (relay == NULL) {
        return out_of_memory("the listener");
    }

    *relay = (Relay){
        .serving = serving,
        .budget = &serving->budgets->grpc_connections,
        .is_for_probes = is_for_probes,
        .server = server,
        .epoll = -1,
        .stop_event = -1,
        .tls = {serving->security},
        .mutex = PTHREAD_MUTEX_INITIALIZER,
        .last_in_line = {end_gathering, relay},
    };
    TAILQ_INIT(&relay->peers);
    system_create_condition(&relay->gathered);

    Status status = begin_relaying(relay, host, port);
    if (failed(status)) {
        relay_stop(relay);
        relay_destroy(relay);
        return status;
    }
    *started = relay;
    return success();
}

int relay_port(const Relay *relay)
{
    return relay->listeners.port;
}

void relay_stop(Relay *relay)
{
    if (relay == NULL) {
        return;
    }

    atomic_store(&relay->is_stopping, true);
    if (relay->has_thread) {
        eventfd_write(relay->stop_event, 1);
        pthread_join(relay->thread, NULL);
    }
    for (size_t index = 0; index < relay->listeners.count; index++) {
        close(relay->listeners.sockets[index]);
    }

    pthread_mutex_lock(&relay->mutex);
    for (Peer *peer = TAILQ_FIRST(&relay->peers), *next = NULL; peer != NULL; peer = next) {
        next = TAILQ_NEXT(peer, link);
        close_peer(relay, peer);
    }
    pthread_mutex_unlock(&relay->mutex);
}

void relay_destroy(Relay *relay)
{
    if (relay == NULL) {
        return;
    }

    if (atomic_load(&relay->serving->is_ready)) {
        courier_forget(loop_courier(relay->serving->loop), &relay->last_in_line);
    }
    if (relay->epoll >= 0) {
        close(relay->epoll);
    }
    if (relay->stop_event >= 0) {
        close(relay->stop_event);
    }
    tls_free(&relay->tls);
    pthread_cond_destroy(&relay->gathered);
    free(relay);
}

bool relay_has_unsent(const Relay *relay)
{
    return atomic_load(&relay->backed_up_count) > 0;
}

/* With the mutex. An idle connection that gives up its place stays open, as a spare. */
static Status promote(Relay *relay, Peer *spare)
{
    if (take_place(relay)) {
        relay->spare_count--;
    } else {
        Peer *idle = find_idle(relay, false);
        if (idle == NULL) {
            return failure(STATUS_RESOURCE_EXHAUSTED,
                           "too many connections have calls in progress; the limit is %zu",
                           relay->budget->limit);
        }
        idle->is_spare = true;
    }
    spare->is_spare = false;
    return success();
}

/* With the mutex. */
static Status enter(Relay *relay, Origin origin, bool is_probe, Peer **entered)
{
    Peer *peer = TAILQ_FIRST(&relay->peers);

    while (peer != NULL && peer->connection.inflow.connection_id != origin.connection_id) {
        peer = TAILQ_NEXT(peer, link);
    }
    if (peer == NULL) {
        return failure(STATUS_UNAVAILABLE, "the connection has closed");
    }
    if (peer->is_spare && !is_probe) {
        TRY(promote(relay, peer));
    }
    peer->holders++;
    *entered = peer;
    return success();
}

Status relay_enter(Relay *relay, Origin origin, bool is_probe, Peer **peer)
{
    pthread_mutex_lock(&relay->mutex);
    Status status = enter(relay, origin, is_probe, peer);
    pthread_mutex_unlock(&relay->mutex);
    return status;
}

void relay_leave(Relay *relay, Peer *peer)
{
    pthread_mutex_lock(&relay->mutex);
    if (is_open(peer)) {
        TAILQ_REMOVE(&relay->peers, peer, link);
        TAILQ_INSERT_TAIL(&relay->peers, peer, link);
    }
    release_peer(peer);
    pthread_mutex_unlock(&relay->mutex);
}

Inflow *peer_inflow(Peer *peer)
{
    return &peer->connection.inflow;
}
