/*
 * Tracks the open connections, and decides which to close when there are too many.
 *
 * With a budget of 1,000 connections, requests for work may hold 968 *places*. The other 32 are for
 * probes, and for telling clients that the worker is full. While more than 968 are open the server
 * is *crowded*: no connection is kept alive, and those that have been silent too long are evicted.
 */
#pragma once

#include <stdbool.h>

#include "common/status.h"
#include "worker/serving/budget.h"

typedef struct Connections Connections;
typedef struct Connection Connection;

/* What a connection is doing, which decides how long it may be silent in a crowded server. */
typedef enum {
    ACTIVITY_IDLE,      /* It has no request, or has not sent all of the headers. */
    ACTIVITY_UPLOADING, /* A stalled upload is also evicted when request memory is short. */
    ACTIVITY_ANSWERED,  /* Its request asks for no work, and the response is on the way. */
    ACTIVITY_CLOSING,   /* It was refused, and the client has yet to hang up. */
    ACTIVITY_BUSY,      /* It is never evicted. */
} Activity;

Status connections_create(Budgets *budgets, Connections **connections);

/* Every connection that was claimed must have been removed. Accepts NULL. */
void connections_destroy(Connections *connections);

/* The acceptor's thread calls these. */

bool connections_have_room(const Connections *connections);

/* Adds an accepted socket, for which there must be room. This module never closes a socket. */
Status connections_add(Connections *connections, int socket);

/* Forgets the connection that was just added, if libmicrohttpd refused it. */
void connections_withdraw(Connections *connections, int socket);

/* Returns a descriptor that is readable when connections_tend has something to do at once. */
int connections_descriptor(const Connections *connections);

/* Detects hang-ups, evicts and logs. Returns the milliseconds until it is due again, or -1. */
int connections_tend(Connections *connections);

/* The server calls these. */

/* Returns a socket's connection, or NULL. Sockets must be claimed in the order they were added. */
Connection *connections_claim(Connections *connections, int socket);

/* Call this before the connection's socket is closed. */
void connection_remove(Connection *connection);

/* Makes connection_check fail for every connection, including later ones. */
void connections_hang_up(Connections *connections);

/* A connection's own thread calls these. */

int connection_socket(const Connection *connection);
bool connection_is_crowded(const Connection *connection);

/* Sets the activity, and restarts the timer of the connection's silence. */
void connection_set_activity(Connection *connection, Activity activity);

/* These take and return the place of one request. Leaving without a place does nothing. */
Status connection_take_place(Connection *connection);
void connection_leave_place(Connection *connection);

/* Fails once the client has gone. */
Status connection_check(const Connection *connection);

/* Waits for a wake, or fails once the client has gone. A wake before the wait is not lost. */
Status connection_wait(Connection *connection);

/*
 * Wakes the connection's thread, from any thread. A wake costs more than sending a token, so if
 * that thread is in connection_wait, the caller first runs `stand_in` to do its work. If `stand_in`
 * returns true, the thread is not woken.
 */
void connection_wake(Connection *connection, bool (*stand_in)(void *context), void *context);
