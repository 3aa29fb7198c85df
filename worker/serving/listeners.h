/*
 * The sockets for a host, chosen as gRPC chooses its own: a wildcard of either family means both,
 * and a name means each of its addresses.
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
    int port; /* The one that was taken. */
} Listeners;

/* An IPv6 host has brackets. It fails only if no address can be had. */
Status listeners_open(const char *host, int port, Listeners *listeners);
