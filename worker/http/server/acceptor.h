/*
 * The thread that accepts connections while their budget has room, and calls connections_tend.
 * libmicrohttpd's own acceptor resets every client past its limit, and spins when descriptors run
 * out.
 */
#pragma once

#include <microhttpd.h>

#include "worker/http/server/connections.h"
#include "worker/serving/listeners.h"

typedef struct Acceptor Acceptor;

typedef struct {
    const Listeners *listeners;
    Connections *connections;
    struct MHD_Daemon *daemon;    /* Accepted sockets are handed to this daemon. */
    _Atomic(const char *) *fault; /* A message is stored here if a listener dies. */
} AcceptorOptions;

Status acceptor_start(const AcceptorOptions *options, Acceptor **acceptor);

/* Accepts NULL. */
void acceptor_stop(Acceptor *acceptor);
