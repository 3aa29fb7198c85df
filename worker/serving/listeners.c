#include "worker/serving/listeners.h"

#include <errno.h>
#include <netdb.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

typedef union {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
} SocketAddress;

static bool is_wildcard(const SocketAddress *address)
{
    return address->any.sa_family == AF_INET6 ? IN6_IS_ADDR_UNSPECIFIED(&address->v6.sin6_addr)
                                              : address->v4.sin_addr.s_addr == htonl(INADDR_ANY);
}

static bool set_option(int listener, int level, int name, int value)
{
    return setsockopt(listener, level, name, &value, sizeof value) == 0;
}

/* Returns zero, or the system's error number. */
static int add_listener(Listeners *listeners, SocketAddress address)
{
    bool is_v6 = address.any.sa_family == AF_INET6;
    in_port_t *port = is_v6 ? &address.v6.sin6_port : &address.v4.sin_port;
    socklen_t size = sizeof address;
    int listener = socket(address.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

    if (listener < 0) {
        return errno;
    }

    /* Whether an IPv6 socket takes IPv4 too is otherwise up to net.ipv6.bindv6only. */
    *port = htons((in_port_t)listeners->port);
    if ((is_v6 && !set_option(listener, IPPROTO_IPV6, IPV6_V6ONLY, 0)) ||
        !set_option(listener, SOL_SOCKET, SO_REUSEADDR, 1) ||
        bind(listener, &address.any, size) != 0 || listen(listener, SOMAXCONN) != 0 ||
        getsockname(listener, &address.any, &size) != 0) {
        int error = errno;
        close(listener);
        return error;
    }

    listeners->sockets[listeners->count++] = listener;
    listeners->port = ntohs(*port);
    return 0;
}

static int add_address(Listeners *listeners, const struct addrinfo *found)
{
    SocketAddress address = {0};

    memcpy(&address, found->ai_addr, found->ai_addrlen);
    if (!is_wildcard(&address)) {
        return add_listener(listeners, address);
    }

    /* One IPv6 socket serves both families, but a kernel may have no IPv6. */
    return add_listener(listeners, (SocketAddress){.v6.sin6_family = AF_INET6}) == 0
               ? 0
               : add_listener(listeners, (SocketAddress){.v4.sin_family = AF_INET});
}

Status listeners_open(const char *host, int port, Listeners *listeners)
{
    struct addrinfo *found = NULL;
    char bare_host[NI_MAXHOST];

    const char *start = host + (host[0] == '[');
    snprintf(bare_host, sizeof bare_host, "%.*s", (int)strcspn(start, "]"), start);
    *listeners = (Listeners){.port = port};

    int error =
        getaddrinfo(bare_host, NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
    const char *reason = gai_strerror(error);

    for (const struct addrinfo *next = found; next != NULL && listeners->count < MAX_LISTENERS;
         next = next->ai_next) {
        reason = strerror(add_address(listeners, next));
    }
    if (error == 0) {
        freeaddrinfo(found);
    }

    return listeners->count > 0
               ? success()
               : failure(STATUS_UNAVAILABLE, "cannot listen on %s:%d: %s", host, port, reason);
}
