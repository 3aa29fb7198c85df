/*
 * The thread that accepts connections while their budget has room, and tends those that are open.
 * libmicrohttpd's own resets every caller past its limit, and spins when descriptors run out.
 */
#pragma once

#include <microhttpd.h>

#include "worker/http/server/connections.h"
#include "worker/serving/listeners.h"

typedef struct Acceptor Acceptor;

typedef struct {
    const Listeners *listeners;
    Connections *connections;
    struct MHD_Daemon *daemon;    /* It gets the sockets. */
    _Atomic(const char *) *fault; /* It is set if a listener dies. */
} AcceptorOptions;

Status acceptor_start(const AcceptorOptions *options, Acceptor **acceptor);

/* Accepts NULL. */
void acceptor_stop(Acceptor *acceptor);
