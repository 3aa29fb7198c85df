#include "worker/rpc/relay/connection.h"

#include <errno.h>
#include <grpc/grpc_posix.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/epoll.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/sizes.h"
#include "worker/rpc/calls/plumbing.h"

/* A read takes more than a TLS record, so OpenSSL never keeps bytes that epoll cannot see. */
#define READ_SIZE (64 * KIBIBYTE)

/* Larger reads from gRPC wake the client less often during a large reply. */
#define LARGEST_READ_SIZE (256 * KIBIBYTE)

/* The kernel gives up on a client that takes no bytes for as long as gRPC's pings would wait. */
#define UNACKNOWLEDGED_MILLISECONDS 80000

/* Returns false if the peer has gone. With nothing to read, `bytes` is empty. */
static bool receive(const Side *side, char *storage, size_t capacity, Text *bytes)
{
    ssize_t size = side->session != NULL ? tls_read(side->session, storage, capacity)
                                         : read(side->socket, storage, capacity);

    *bytes = (Text){storage, size > 0 ? (size_t)size : 0};
    return size > 0 || (size < 0 && errno == EAGAIN);
}

/* Writes what the socket takes from the front of `bytes`. Returns false if the peer has gone. */
static bool send_some(const Side *side, Text *bytes)
{
    while (bytes->size > 0) {
        ssize_t size = side->session != NULL ? tls_write(side->session, bytes->data, bytes->size)
                                             : write(side->socket, bytes->data, bytes->size);
        if (size < 0) {
            return errno == EAGAIN;
        }
        *bytes = text_after(*bytes, (size_t)size);
    }
    return true;
}

/* Writes what the socket takes of the unsent bytes. Returns false if the peer has gone. */
static bool flush(Side *side)
{
    Text left = text_of_buffer(&side->unsent);
    bool is_open = send_some(side, &left);

    if (left.size > 0) {
        buffer_remove_front(&side->unsent, side->unsent.size - left.size);
    } else {
        buffer_free(&side->unsent);
    }
    return is_open;
}

/* A failed write does not end the connection, since gRPC's last bytes are still to be read. */
static void flush_to_grpc(Connection *connection)
{
    if (!flush(&connection->grpc)) {
        buffer_free(&connection->grpc.unsent);
    }
}

static bool join_to_grpc(Connection *connection)
{
    const SSL *session = connection->client.session;
    int pair[2];

    connection->has_certificate =
        session != NULL && tls_identify_client(session, &connection->certificate);

    /*
     * TSan tracks the descriptors from socketpair(), but does not see gRPC close its end, and would
     * report a race when another thread is given that number. It does not track a raw system call.
     */
    if (syscall(SYS_socketpair, AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, pair) < 0) {
        return false;
    }

    grpc_server_credentials *credentials = grpc_insecure_server_credentials_create();
    connection->grpc.socket = pair[0];
    grpc_server_add_channel_from_fd(connection->server, pair[1], credentials);
    grpc_server_credentials_release(credentials);
    return true;
}

static bool carry_from_client(Connection *connection)
{
    char storage[READ_SIZE];
    Text bytes;

    if (!receive(&connection->client, storage, sizeof storage, &bytes)) {
        return false;
    }
    if (bytes.size > 0 && connection->grpc.socket < 0 && !join_to_grpc(connection)) {
        return false;
    }
    if (failed(inflow_read_client(&connection->inflow, bytes, &connection->grpc.unsent))) {
        return false;
    }
    flush_to_grpc(connection);
    return true;
}

/*
 * Reads more than READ_SIZE only for a client whose socket has twice the room for it, so that a
 * client which stops reading leaves no more than READ_SIZE waiting in the relay.
 */
static size_t read_size_for(const Side *client)
{
    uint32_t memory[SK_MEMINFO_VARS] = {0};

    getsockopt(client->socket, SOL_SOCKET, SO_MEMINFO, memory, &(socklen_t){sizeof memory});
    size_t limit = memory[SK_MEMINFO_SNDBUF];
    size_t room = limit - smaller(memory[SK_MEMINFO_WMEM_QUEUED], limit);

    return larger(READ_SIZE, smaller(room / 2, LARGEST_READ_SIZE));
}

static bool carry_from_grpc(Connection *connection)
{
    char storage[LARGEST_READ_SIZE];
    Text bytes;

    if (!receive(&connection->grpc, storage, read_size_for(&connection->client), &bytes)) {
        return false;
    }
    inflow_read_server(&connection->inflow, bytes);

    /* Only the bytes that the client's socket does not take at once are copied. */
    return send_some(&connection->client, &bytes) &&
           (bytes.size == 0 ||
            !failed(buffer_append(&connection->client.unsent, bytes.data, bytes.size)));
}

/* A socket that awaits nothing leaves the epoll set, which would keep reporting a hang-up. */
static bool await_events(Side *side, uint32_t events)
{
    int operation = side->awaited == 0 ? EPOLL_CTL_ADD
                    : events == 0      ? EPOLL_CTL_DEL
                                       : EPOLL_CTL_MOD;

    if (side->socket < 0 || events == side->awaited) {
        return true;
    }
    side->awaited = events;
    return epoll_ctl(side->connection->epoll, operation, side->socket,
                     &(struct epoll_event){events, {.ptr = side}}) == 0;
}

static bool await_next(Side *side, const Side *other)
{
    bool may_read = other->unsent.size == 0;
    bool is_blocked = side->unsent.size > 0 ||
                      (may_read && side->session != NULL && SSL_want_write(side->session));

    return await_events(side, (may_read ? EPOLLIN : 0) | (is_blocked ? EPOLLOUT : 0));
}

bool connection_open(Connection *connection, int socket, Tls *tls, grpc_server *server, int epoll)
{
    *connection = (Connection){server, epoll, {connection, socket}, {connection, -1}};
    inflow_init(&connection->inflow);

    setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    setsockopt(socket, IPPROTO_TCP, TCP_USER_TIMEOUT, &(int){UNACKNOWLEDGED_MILLISECONDS},
               sizeof(int));

    connection->client.session = tls != NULL ? tls_accept(tls, socket) : NULL;
    return (tls == NULL || connection->client.session != NULL) &&
           await_events(&connection->client, EPOLLIN);
}

bool connection_serve(Side *side)
{
    Connection *connection = side->connection;
    Side *client = &connection->client;
    Side *grpc = &connection->grpc;
    bool goes_on = false;

    if (client->socket < 0) {
        char storage[READ_SIZE];
        return receive(grpc, storage, sizeof storage, &(Text){0});
    }
    if (side == client) {
        goes_on = flush(client) && (grpc->unsent.size > 0 || carry_from_client(connection));
    } else {
        flush_to_grpc(connection);
        goes_on = client->unsent.size > 0 || carry_from_grpc(connection);
    }
    atomic_store(&connection->is_behind, client->unsent.size > 0);
    return goes_on && await_next(client, grpc) && await_next(grpc, client);
}

static void close_side(Side *side)
{
    SSL_free(side->session);
    if (side->socket >= 0) {
        close(side->socket);
    }
    buffer_free(&side->unsent);
    *side = (Side){side->connection, -1};
}

bool connection_hang_up(Connection *connection)
{
    Side *grpc = &connection->grpc;

    close_side(&connection->client);
    return grpc->socket >= 0 && shutdown(grpc->socket, SHUT_WR) == 0 && await_events(grpc, EPOLLIN);
}

void connection_close(Connection *connection)
{
    close_side(&connection->client);
    close_side(&connection->grpc);
}

void connection_destroy(Connection *connection)
{
    inflow_destroy(&connection->inflow);
}
