#include "worker/http/server/acceptor.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "common/log.h"
#include "common/system.h"

enum {
    PAUSE_MILLISECONDS = 50 /* The pause in accepting when descriptors or memory are short. */
};

/* What the thread polls. */
enum {
    WATCHED_STOP,
    WATCHED_CONNECTIONS,
    WATCHED_LISTENERS,
};

struct Acceptor {
    AcceptorOptions options;
    pthread_t thread;
    int stop; /* An eventfd. */

    bool is_dead[MAX_LISTENERS];
    bool is_starved; /* The thread has paused, and accepted nothing since. */
    double pause_end;
};

static void pause_accepting(Acceptor *acceptor, int error)
{
    if (!acceptor->is_starved) {
        log_warning("cannot accept HTTP connections for now: %s", strerror(error));
    }
    acceptor->is_starved = true;
    acceptor->pause_end = system_seconds() + PAUSE_MILLISECONDS / 1e3;
}

static void handle_error(Acceptor *acceptor, size_t listener, int error)
{
    if (error == EBADF || error == EINVAL || error == ENOTSOCK) {
        acceptor->is_dead[listener] = true;
        atomic_store(acceptor->options.fault, "the HTTP listener has failed");
        log_warning("the HTTP listener has failed: %s", strerror(error));
    } else if (error != EAGAIN && error != EINTR && error != ECONNABORTED) {
        pause_accepting(acceptor, error);
    }
}

static void accept_one(Acceptor *acceptor, size_t listener)
{
    const AcceptorOptions *options = &acceptor->options;
    struct sockaddr_storage storage;
    struct sockaddr *address = (struct sockaddr *)&storage;
    socklen_t size = sizeof storage;
    int socket = accept4(options->listeners->sockets[listener], address, &size,
                         SOCK_CLOEXEC | SOCK_NONBLOCK);

    if (socket < 0) {
        handle_error(acceptor, listener, errno);
        return;
    }

    /* A token must not wait for the last one to be acknowledged. */
    setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));

    if (failed(connections_add(options->connections, socket))) {
        close(socket);
        pause_accepting(acceptor, ENOMEM);
    } else if (MHD_add_connection(options->daemon, socket, address, size) != MHD_YES) {
        connections_withdraw(options->connections, socket); /* The daemon has closed it. */
        pause_accepting(acceptor, ENOMEM);
    } else {
        acceptor->is_starved = false;
    }
}

/* Returns false when it is time to stop. Clients not yet accepted wait in the listen queues. */
static bool poll_listeners(Acceptor *acceptor)
{
    const Listeners *listeners = acceptor->options.listeners;
    Connections *connections = acceptor->options.connections;
    struct pollfd watched[WATCHED_LISTENERS + MAX_LISTENERS] = {
        [WATCHED_STOP] = {acceptor->stop, POLLIN},
        [WATCHED_CONNECTIONS] = {connections_descriptor(connections), POLLIN},
    };
    int timeout = connections_tend(connections);
    bool is_paused = system_seconds() < acceptor->pause_end;
    size_t count = !is_paused && connections_have_room(connections) ? listeners->count : 0;

    for (size_t index = 0; index < count; index++) {
        watched[WATCHED_LISTENERS + index] =
            (struct pollfd){acceptor->is_dead[index] ? -1 : listeners->sockets[index], POLLIN};
    }
    if (poll(watched, WATCHED_LISTENERS + count, is_paused ? PAUSE_MILLISECONDS : timeout) < 0) {
        system_sleep(PAUSE_MILLISECONDS / 1e3);
    }

    for (size_t index = 0; index < count && connections_have_room(connections); index++) {
        if (watched[WATCHED_LISTENERS + index].revents != 0) {
            accept_one(acceptor, index);
        }
    }
    return watched[WATCHED_STOP].revents == 0;
}

static void *acceptor_main(void *acceptor)
{
    while (poll_listeners(acceptor)) {
    }
    return NULL;
}

Status acceptor_start(const AcceptorOptions *options, Acceptor **started)
{
    Acceptor *acceptor = malloc(sizeof *acceptor);
    if (acceptor == NULL) {
        return out_of_memory("the HTTP server");
    }

    *acceptor = (Acceptor){*options, .stop = eventfd(0, EFD_CLOEXEC)};
    int error = acceptor->stop < 0
                    ? errno
                    : pthread_create(&acceptor->thread, NULL, acceptor_main, acceptor);
    if (error == 0) {
        *started = acceptor;
        return success();
    }

    if (acceptor->stop >= 0) {
        close(acceptor->stop);
    }
    free(acceptor);
    return status_from_errno(error, "starting the HTTP server");
}

void acceptor_stop(Acceptor *acceptor)
{
    if (acceptor == NULL) {
        return;
    }

    eventfd_write(acceptor->stop, 1);
    pthread_join(acceptor->thread, NULL);
    close(acceptor->stop);
    free(acceptor);
}
