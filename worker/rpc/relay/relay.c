#include "worker/rpc/relay/relay.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/log.h"
#include "common/system.h"
#include "worker/serving/listeners.h"

#define PAUSE_SECONDS 0.1         /* The pause in accepting when descriptors or memory are short. */
#define BRIEF_PAUSE_SECONDS 0.001 /* The pause while gRPC releases closed spares. */
#define LONGEST_GATHERING 0.01

enum {
    EVENTS_PER_TURN = 64
};

struct Relay {
    Serving *serving;
    Peers peers;
    grpc_server *server;
    Listeners listeners;
    int epoll;
    int stop_event;
    pthread_t thread;
    bool has_thread;
    atomic_bool is_stopping;

    /* Only the relay's thread uses these. */
    Tls tls;
    double resume_time; /* Accepting is paused until this time, unless it is zero. */
    bool has_warned;

    pthread_mutex_t mutex; /* This and the fields below are for relay_gather. */
    pthread_cond_t gathered;
    atomic_bool is_gathering;
    size_t gathering_count; /* How many gatherings have ended. */
    Recipient last_in_line;
};

static void add_peer(Relay *relay, int socket)
{
    Peer *peer = malloc(sizeof *peer);
    if (peer == NULL) {
        close(socket);
        return;
    }

    Tls *tls = relay->tls.context != NULL ? &relay->tls : NULL;
    bool is_usable = connection_open(&peer->connection, socket, tls, relay->server, relay->epoll);

    peers_add(&relay->peers, peer);
    if (!is_usable) {
        peers_close(&relay->peers, peer);
    }
}

/* The epoll events of the listeners and of `stop_event` have a NULL pointer. */
static bool watch_listeners(Relay *relay, int operation)
{
    bool has_succeeded = true;

    for (size_t index = 0; index < relay->listeners.count; index++) {
        has_succeeded &= epoll_ctl(relay->epoll, operation, relay->listeners.sockets[index],
                                   &(struct epoll_event){EPOLLIN}) == 0;
    }
    return has_succeeded;
}

static void pause_accepting(Relay *relay, double seconds)
{
    watch_listeners(relay, EPOLL_CTL_DEL);
    relay->resume_time = system_seconds() + seconds;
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
    pause_accepting(relay, PAUSE_SECONDS);
}

/*
 * Accepts one connection from each listener, so that a probe is read before the connections behind
 * it can push it out of the spares.
 */
static void accept_connections(Relay *relay)
{
    if (!peers_have_room(&relay->peers)) {
        pause_accepting(relay, BRIEF_PAUSE_SECONDS);
        return;
    }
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

static void poll_sockets(Relay *relay)
{
    struct epoll_event events[EVENTS_PER_TURN];
    double pause = fmax(relay->resume_time - system_seconds(), 0);
    int timeout = relay->resume_time > 0 ? (int)ceil(pause * 1e3) : -1;
    int count = epoll_wait(relay->epoll, events, EVENTS_PER_TURN, timeout);
    bool has_callers = false;

    await_gathering(relay);

    /* After a connection closes, later events may point to it, so they wait for the next poll. */
    for (int index = 0; index < count; index++) {
        Side *side = events[index].data.ptr;

        if (side == NULL) {
            has_callers = true;
        } else if (!connection_serve(side)) {
            peers_close(&relay->peers, (Peer *)side->connection);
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
        poll_sockets(relay);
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
        output_thread_list(loop_output_thread(relay->serving->loop), &relay->last_in_line);
    }
}

static Status begin_relaying(Relay *relay, const char *host, int port)
{
    if (!relay->peers.is_for_probes && security_has_tls(relay->serving->security)) {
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
        .server = server,
        .epoll = -1,
        .stop_event = -1,
        .tls = {serving->security},
        .mutex = PTHREAD_MUTEX_INITIALIZER,
        .last_in_line = {end_gathering, relay},
    };
    peers_init(&relay->peers, &serving->budgets->grpc_connections, is_for_probes);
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
    peers_close_all(&relay->peers);
}

void relay_destroy(Relay *relay)
{
    if (relay == NULL) {
        return;
    }

    if (atomic_load(&relay->serving->is_ready)) {
        output_thread_forget(loop_output_thread(relay->serving->loop), &relay->last_in_line);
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

Peers *relay_peers(Relay *relay)
{
    return &relay->peers;
}
