/*
 * The open connections, and who may keep one when there are too many.
 *
 * Of a budget of 1,000, requests for work may hold 968 *places*. The other 32 are for probes, and
 * for telling callers that the worker is full. While more than 968 are open the server is
 * *crowded*: no connection is kept alive, and those that have been silent too long are closed.
 */
#pragma once

#include <stdbool.h>

#include "common/status.h"
#include "worker/serving/budget.h"

typedef struct Connections Connections;
typedef struct Connection Connection;

/* What a connection is doing, which says how long it may be silent in a crowded server. */
typedef enum {
    ACTIVITY_IDLE,      /* It has no request, or not all of its headers. */
    ACTIVITY_UPLOADING, /* It also makes way when the budget of bytes is short. */
    ACTIVITY_ANSWERED,  /* It has no place, and its response is on the way. */
    ACTIVITY_CLOSING,   /* It was refused, and has yet to hang up. */
    ACTIVITY_BUSY,      /* It never makes way. */
} Activity;

Status connections_create(Budgets *budgets, Connections **connections);

/* Every connection that was claimed must have been removed. Accepts NULL. */
void connections_destroy(Connections *connections);

/* These are for the thread that accepts. */

bool connections_have_room(const Connections *connections);

/* There must be room. Nothing here ever closes the socket. */
Status connections_add(Connections *connections, int socket);

/* Forgets the connection that was just added, if the server would not take it. */
void connections_withdraw(Connections *connections, int socket);

/* It is readable when connections_tend has something to do at once. */
int connections_descriptor(const Connections *connections);

/* Notices hang-ups, makes way and logs. Gives the milliseconds until it is due again, or -1. */
int connections_tend(Connections *connections);

/* These are for the server. */

/* Gives the connection of a socket, or NULL. Sockets are claimed in the order of their adding. */
Connection *connections_claim(Connections *connections, int socket);

/* Call before its socket is closed. */
void connection_remove(Connection *connection);

/* From now on every caller counts as gone. */
void connections_hang_up(Connections *connections);

/* These are for a connection's own thread. */

int connection_socket(const Connection *connection);
bool connection_is_crowded(const Connection *connection);

/* Its silence is counted from now. */
void connection_set_activity(Connection *connection, Activity activity);

/* For one request. Leaving is harmless without a place. */
Status connection_take_place(Connection *connection);
void connection_leave_place(Connection *connection);

/* Fails once the client has gone. */
Status connection_check(const Connection *connection);

/* Waits for a wake, or fails once the client has gone. A wake before the wait is not lost. */
Status connection_wait(Connection *connection);

/*
 * For any thread. To wake a thread costs more than to send a token, so if the connection's thread
 * is waiting, the caller first runs `stand_in` in its stead. If that gives true, it sleeps on.
 */
void connection_wake(Connection *connection, bool (*stand_in)(void *context), void *context);
