#include "worker/cli/address.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "common/utf8.h"

/* Parses an IPv6 host in brackets, which may have a zone, as in [fe80::1%eth0]. */
static bool read_ipv6(const Address *address, struct in6_addr *number)
{
    const char *host = address->host;
    char bare_host[MAX_HOST_SIZE];

    if (!starts_with(host, "[") || !ends_with(host, "]")) {
        return false;
    }
    snprintf(bare_host, sizeof bare_host, "%.*s", (int)strcspn(host + 1, "%]"), host + 1);
    return inet_pton(AF_INET6, bare_host, number) == 1;
}

Status parse_address(const char *value, void *target)
{
    Address *address = target;
    const char *colon = strrchr(value, ':');
    size_t host_size = colon != NULL ? (size_t)(colon - value) : 0;
    size_t port = 0;

    if (host_size == 0 || host_size > MAX_HOST_SIZE || failed(parse_whole(colon + 1, &port)) ||
        port > UINT16_MAX) {
        return failure(STATUS_INVALID_ARGUMENT, "'%s' is not HOST:PORT", value);
    }

    /* Kubernetes gives a pod's IPv6 address without brackets. */
    bool needs_brackets = value[0] != '[' && memchr(value, ':', host_size) != NULL;
    snprintf(address->host, sizeof address->host, needs_brackets ? "[%.*s]" : "%.*s",
             (int)host_size, value);
    utf8_scrub(address->host);
    address->port = (int)port;

    /* Refuse other hosts with a colon, such as fd00::1 without a port, or a URL. */
    if (strchr(address->host, ':') != NULL && !read_ipv6(address, &(struct in6_addr){0})) {
        return failure(STATUS_INVALID_ARGUMENT,
                       "'%s' is not HOST:PORT, such as 127.0.0.1:8000 or [::1]:8000", value);
    }
    return success();
}

AddressText address_text(const Address *address)
{
    AddressText result;

    snprintf(result.text, sizeof result.text, "%s:%d", address->host, address->port);
    return result;
}

bool address_is_loopback(const Address *address)
{
    struct in_addr number;

    if (inet_pton(AF_INET, address->host, &number) == 1) {
        return ntohl(number.s_addr) >> 24 == IN_LOOPBACKNET;
    }
    return strcmp(address->host, "localhost") == 0 || strcmp(address->host, "[::1]") == 0;
}

Address address_with_host_name(const Address *address)
{
    Address named = {.port = address->port};

    if (gethostname(named.host, MAX_HOST_SIZE) != 0) {
        return *address;
    }
    utf8_scrub(named.host);
    return named;
}

Address address_for_others(const Address *listener)
{
    struct in6_addr number;
    bool is_wildcard = strcmp(listener->host, "0.0.0.0") == 0 ||
                       (read_ipv6(listener, &number) && IN6_IS_ADDR_UNSPECIFIED(&number));

    return is_wildcard ? address_with_host_name(listener) : *listener;
}
