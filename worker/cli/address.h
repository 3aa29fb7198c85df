/* HOST:PORT, as the flags give it. */
#pragma once

#include "worker/cli/flags.h"

enum {
    MAX_HOST_SIZE = 255
};

typedef struct {
    char host[MAX_HOST_SIZE + 1]; /* An IPv6 address keeps its brackets. */
    int port;
} Address;

typedef struct {
    char text[MAX_HOST_SIZE + 16];
} AddressText;

FlagParser parse_address; /* The target is an Address. */

static inline bool address_is_given(const Address *address)
{
    return address->host[0] != '\0';
}

AddressText address_text(const Address *address);
bool address_is_loopback(const Address *address);

/* Returns the same port, with this machine's name as the host. */
Address address_with_host_name(const Address *address);

/* Returns the address at which others reach a listener: a wildcard becomes this machine's name. */
Address address_for_others(const Address *listener);
