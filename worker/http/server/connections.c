#include "worker/http/server/connections.h"

#include <errno.h>
#include <math.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/queue.h>
#include <unistd.h>

#include "common/log.h"
#include "common/sizes.h"
#include "common/system.h"

#define SECONDS_BETWEEN_REPORTS 1.0

enum {
    MOST_KEPT_FOR_PROBES = 32,
    TENDING_MILLISECONDS = 100,
};

/*
 * The seconds of silence after which a connection may be evicted. A probe may have to wait for an
 * idle connection's eviction, and commonly times out after one second.
 */
static const double patience[] = {
    [ACTIVITY_IDLE] = 0.5,    [ACTIVITY_UPLOADING] = 2,   [ACTIVITY_ANSWERED] = 2,
    [ACTIVITY_CLOSING] = 0.1, [ACTIVITY_BUSY] = INFINITY,
};

struct Connection {
    Connections *all;
    int socket;

    /* The mutex of `all` guards these. */
    Activity activity;
    double silent_since;
    bool has_place;
    bool is_evicted;
    TAILQ_ENTRY(Connection) link;

    pthread_mutex_t mutex; /* Guards the fields below. Lock it after the mutex of `all`. */
    pthread_cond_t woken;
    bool is_waiting;
    bool has_news;
    atomic_bool is_gone;
};

typedef TAILQ_HEAD(, Connection) ConnectionList;

struct Connections {
    Budgets *budgets;
    int events; /* An epoll set that watches `room`, and each claimed socket for a hang-up. */
    int room;   /* An eventfd that is signalled when a connection leaves a full budget. */

    pthread_mutex_t mutex; /* Guards the fields below. */
    ConnectionList unclaimed;
    ConnectionList claimed;
    size_t staying; /* The connections in both lists that are not evicted. */
    size_t taken_places;
    size_t seen_byte_refusals;
    bool has_hung_up;

    /* These count from the last warning in the log. */
    size_t evictions;
    size_t refusals;
    double next_report;
};

Status connections_create(Budgets *budgets, Connections **created)
{
    Connections *all = malloc(sizeof *all);
    if (all == NULL) {
        return out_of_memory("the HTTP server");
    }

    *all = (Connections){
        .budgets = budgets,
        .events = epoll_create1(EPOLL_CLOEXEC),
        .room = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
        .mutex = PTHREAD_MUTEX_INITIALIZER,
    };
    TAILQ_INIT(&all->unclaimed);
    TAILQ_INIT(&all->claimed);

    if (all->events < 0 || all->room < 0 ||
        epoll_ctl(all->events, EPOLL_CTL_ADD, all->room, &(struct epoll_event){EPOLLIN}) != 0) {
        Status status = status_from_errno(errno, "starting the HTTP server");
        connections_destroy(all);
        return status;
    }
    *created = all;
    return success();
}

static size_t count_places(const Connections *all)
{
    size_t limit = all->budgets->http_connections.limit;

    return limit - smaller(MOST_KEPT_FOR_PROBES, limit / 4);
}

static void leave_place(Connection *connection)
{
    connection->all->taken_places -= connection->has_place;
    connection->has_place = false;
}

static void forget(ConnectionList *list, Connection *connection)
{
    Connections *all = connection->all;
    bool was_spent = !connections_have_room(all);

    TAILQ_REMOVE(list, connection, link);
    leave_place(connection);
    all->staying -= !connection->is_evicted;
    pthread_mutex_destroy(&connection->mutex);
    pthread_cond_destroy(&connection->woken);
    free(connection);

    budget_give(&all->budgets->http_connections, 1);
    if (was_spent) {
        eventfd_write(all->room, 1);
    }
}

void connections_destroy(Connections *all)
{
    if (all == NULL) {
        return;
    }

    for (Connection *each = TAILQ_FIRST(&all->unclaimed), *next = NULL; each != NULL; each = next) {
        next = TAILQ_NEXT(each, link);
        forget(&all->unclaimed, each);
    }
    if (all->events >= 0) {
        close(all->events);
    }
    if (all->room >= 0) {
        close(all->room);
    }
    free(all);
}

bool connections_have_room(const Connections *all)
{
    const Budget *budget = &all->budgets->http_connections;

    return atomic_load(&budget->used) < budget->limit;
}

/* Time in the listen queue counts, or a probe behind many silent clients would wait for each. */
static double seconds_of_silence(int socket)
{
    struct tcp_info info = {0};
    socklen_t size = sizeof info;
    int unread = 0;

    getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &size);
    ioctl(socket, FIONREAD, &unread);
    return unread == 0 ? info.tcpi_last_data_recv / 1e3 : 0;
}

Status connections_add(Connections *all, int socket)
{
    Connection *connection = malloc(sizeof *connection);
    if (connection == NULL) {
        return out_of_memory("a connection");
    }

    *connection = (Connection){
        .all = all,
        .socket = socket,
        .silent_since = system_seconds() - seconds_of_silence(socket),
        .mutex = PTHREAD_MUTEX_INITIALIZER,
        .woken = PTHREAD_COND_INITIALIZER,
    };
    pthread_mutex_lock(&all->mutex);

    /* Count it even if the limit has just fallen. */
    atomic_fetch_add(&all->budgets->http_connections.used, 1);
    TAILQ_INSERT_TAIL(&all->unclaimed, connection, link);
    all->staying++;
    pthread_mutex_unlock(&all->mutex);
    return success();
}

void connections_withdraw(Connections *all, int socket)
{
    Connection *connection = NULL;

    pthread_mutex_lock(&all->mutex);
    TAILQ_FOREACH (connection, &all->unclaimed, link) {
        if (connection->socket == socket) {
            forget(&all->unclaimed, connection);
            break;
        }
    }
    pthread_mutex_unlock(&all->mutex);
}

int connections_descriptor(const Connections *all)
{
    return all->events;
}

static void mark_gone(Connection *connection)
{
    pthread_mutex_lock(&connection->mutex);
    atomic_store(&connection->is_gone, true);
    pthread_cond_signal(&connection->woken);
    pthread_mutex_unlock(&connection->mutex);
}

static bool may_make_way(const Connection *connection, double now)
{
    return !connection->is_evicted &&
           now - connection->silent_since >= patience[connection->activity];
}

/* Shuts the socket down. The connection's own thread then notices, and ends it. */
static void evict(Connection *connection)
{
    connection->is_evicted = true;
    connection->all->staying--;
    connection->all->evictions++;
    leave_place(connection);
    shutdown(connection->socket, SHUT_RDWR);
}

/* Returns the evictable connection that has been silent for longest, or NULL. */
static Connection *find_oldest(const Connections *all)
{
    double now = system_seconds();
    Connection *oldest = NULL;
    Connection *each = NULL;

    TAILQ_FOREACH (each, &all->claimed, link) {
        if (may_make_way(each, now) &&
            (oldest == NULL || each->silent_since < oldest->silent_since)) {
            oldest = each;
        }
    }
    return oldest;
}

static void make_way(Connections *all)
{
    for (Connection *oldest = NULL;
         all->staying > count_places(all) && (oldest = find_oldest(all)) != NULL;) {
        evict(oldest);
    }
}

/* Evicts stalled uploads whenever a request of either transport has been refused memory. */
static void reclaim_bytes(Connections *all)
{
    size_t refusals = atomic_load(&all->budgets->request_bytes.refusals);
    double now = system_seconds();
    Connection *each = NULL;

    if (refusals == all->seen_byte_refusals) {
        return;
    }
    all->seen_byte_refusals = refusals;

    TAILQ_FOREACH (each, &all->claimed, link) {
        if (each->activity == ACTIVITY_UPLOADING && may_make_way(each, now)) {
            evict(each);
        }
    }
}

/* The caller holds the mutex, so that no event can point to a freed connection. */
static void take_events(Connections *all)
{
    struct epoll_event events[64];
    int count = epoll_wait(all->events, events, COUNT_OF(events), 0);
    eventfd_t ignored = 0;

    for (int index = 0; index < count; index++) {
        if (events[index].data.ptr != NULL) {
            mark_gone(events[index].data.ptr);
        } else {
            eventfd_read(all->room, &ignored);
        }
    }
}

static void report(Connections *all)
{
    if (all->evictions + all->refusals == 0 || system_seconds() < all->next_report) {
        return;
    }

    log_warning("HTTP is short of connections or memory, with %zu of %zu connections open: closed "
                "%zu that were idle or stalled, and refused %zu",
                all->staying, all->budgets->http_connections.limit, all->evictions, all->refusals);
    all->evictions = all->refusals = 0;
    all->next_report = system_seconds() + SECONDS_BETWEEN_REPORTS;
}

int connections_tend(Connections *all)
{
    pthread_mutex_lock(&all->mutex);
    take_events(all);
    make_way(all);
    reclaim_bytes(all);
    report(all);
    bool is_due_again = all->staying + all->evictions + all->refusals > 0;
    pthread_mutex_unlock(&all->mutex);

    return is_due_again ? TENDING_MILLISECONDS : -1;
}

/*
 * Forgets the sockets added before this one: when out of memory, libmicrohttpd closes a socket and
 * tells nobody.
 */
static Connection *skip_to_socket(Connections *all, int socket)
{
    Connection *first = TAILQ_FIRST(&all->unclaimed);

    while (first != NULL && first->socket != socket) {
        Connection *next = TAILQ_NEXT(first, link);
        forget(&all->unclaimed, first);
        first = next;
    }
    return first;
}

Connection *connections_claim(Connections *all, int socket)
{
    pthread_mutex_lock(&all->mutex);
    Connection *connection = skip_to_socket(all, socket);

    if (connection != NULL) {
        struct epoll_event hang_up = {EPOLLRDHUP | EPOLLONESHOT, {connection}};

        TAILQ_REMOVE(&all->unclaimed, connection, link);
        TAILQ_INSERT_TAIL(&all->claimed, connection, link);
        if (all->has_hung_up || epoll_ctl(all->events, EPOLL_CTL_ADD, socket, &hang_up) != 0) {
            mark_gone(connection);
        }
        make_way(all);
    }
    pthread_mutex_unlock(&all->mutex);
    return connection;
}

void connection_remove(Connection *connection)
{
    Connections *all = connection->all;

    pthread_mutex_lock(&all->mutex);
    epoll_ctl(all->events, EPOLL_CTL_DEL, connection->socket, NULL);
    forget(&all->claimed, connection);
    pthread_mutex_unlock(&all->mutex);
}

void connections_hang_up(Connections *all)
{
    Connection *each = NULL;

    pthread_mutex_lock(&all->mutex);
    all->has_hung_up = true;
    TAILQ_FOREACH (each, &all->claimed, link) {
        mark_gone(each);
    }
    pthread_mutex_unlock(&all->mutex);
}

int connection_socket(const Connection *connection)
{
    return connection->socket;
}

bool connection_is_crowded(const Connection *connection)
{
    Connections *all = connection->all;

    pthread_mutex_lock(&all->mutex);
    bool is_crowded = all->staying > count_places(all);
    pthread_mutex_unlock(&all->mutex);
    return is_crowded;
}

void connection_set_activity(Connection *connection, Activity activity)
{
    pthread_mutex_lock(&connection->all->mutex);
    connection->activity = activity;
    connection->silent_since = system_seconds();
    pthread_mutex_unlock(&connection->all->mutex);
}

Status connection_take_place(Connection *connection)
{
    Connections *all = connection->all;

    /* Discard any wake that is left from the last request. */
    pthread_mutex_lock(&connection->mutex);
    connection->has_news = false;
    pthread_mutex_unlock(&connection->mutex);

    pthread_mutex_lock(&all->mutex);
    bool has_place = connection->has_place = all->taken_places < count_places(all);
    all->taken_places += has_place;
    all->refusals += !has_place;
    pthread_mutex_unlock(&all->mutex);

    if (has_place) {
        return success();
    }
    atomic_fetch_add(&all->budgets->http_connections.refusals, 1);
    return failure(STATUS_RESOURCE_EXHAUSTED,
                   "the worker is at its limit of %zu HTTP requests at once; try again",
                   count_places(all));
}

void connection_leave_place(Connection *connection)
{
    pthread_mutex_lock(&connection->all->mutex);
    leave_place(connection);
    pthread_mutex_unlock(&connection->all->mutex);
}

Status connection_check(const Connection *connection)
{
    return atomic_load(&connection->is_gone)
               ? failure(STATUS_CANCELLED, "the connection was closed")
               : success();
}

Status connection_wait(Connection *connection)
{
    pthread_mutex_lock(&connection->mutex);
    connection->is_waiting = true;
    while (!connection->has_news && !atomic_load(&connection->is_gone)) {
        pthread_cond_wait(&connection->woken, &connection->mutex);
    }
    connection->is_waiting = connection->has_news = false;
    pthread_mutex_unlock(&connection->mutex);

    return connection_check(connection);
}

void connection_wake(Connection *connection, bool (*stand_in)(void *context), void *context)
{
    pthread_mutex_lock(&connection->mutex);
    if (!connection->has_news && !(connection->is_waiting && stand_in(context))) {
        connection->has_news = true;
        pthread_cond_signal(&connection->woken);
    }
    pthread_mutex_unlock(&connection->mutex);
}
