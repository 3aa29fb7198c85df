/*
 * Opens the listening sockets for a host, as gRPC would: a wildcard of either family means both
 * IPv4 and IPv6, and a name means each of its addresses.
 */
#pragma once

#include <stddef.h>

#include "common/status.h"

enum {
    MAX_LISTENERS = 8
};

typedef struct {
    int sockets[MAX_LISTENERS];
    size_t count;
    int port; /* The port that was bound, which the system chooses if 0 was asked for. */
} Listeners;

/* An IPv6 host is written in brackets. This fails only if no address at all can be bound. */
Status listeners_open(const char *host, int port, Listeners *listeners);
