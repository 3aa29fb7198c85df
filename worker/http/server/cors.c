#include "worker/http/server/cors.h"

#include <string.h>
#include <strings.h>

#include "common/buffer.h"

#define SCHEME_CHARACTERS "abcdefghijklmnopqrstuvwxyz0123456789+-."
#define HOST_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-._:[]"
#define PREFLIGHT_SECONDS "7200" /* Chromium keeps a preflight's answer no longer. */

static bool has_default_port(const char *origin)
{
    return (starts_with(origin, "http://") && ends_with(origin, ":80")) ||
           (starts_with(origin, "https://") && ends_with(origin, ":443"));
}

static bool is_origin(const char *name)
{
    size_t scheme_size = strspn(name, SCHEME_CHARACTERS);

    if (scheme_size == 0 || !starts_with(name + scheme_size, "://")) {
        return false;
    }
    const char *host = name + scheme_size + strlen("://");
    return host[0] != '\0' && host[strspn(host, HOST_CHARACTERS)] == '\0' &&
           !has_default_port(name);
}

Status cors_check_origin(const char *name)
{
    return strcmp(name, "*") == 0 || is_origin(name)
               ? success()
               : failure(STATUS_INVALID_ARGUMENT,
                         "'%.200s' is neither * nor an origin as browsers send it, such as "
                         "https://example.com:8443, with no path, wildcard or default port",
                         name);
}

/* Returns NULL if the request has no such header. */
static const char *header_of(struct MHD_Connection *handle, const char *name)
{
    return MHD_lookup_connection_value(handle, MHD_HEADER_KIND, name);
}

/* The value for Access-Control-Allow-Origin, or NULL if the request's origin is not allowed. */
static const char *allowed_origin(Origins allowed, struct MHD_Connection *handle)
{
    const char *origin = allowed.count > 0 ? header_of(handle, "Origin") : NULL;

    for (size_t index = 0; origin != NULL && index < allowed.count; index++) {
        if (strcmp(allowed.names[index], "*") == 0) {
            return "*";
        }
        if (strcasecmp(allowed.names[index], origin) == 0) {
            return origin;
        }
    }
    return NULL;
}

bool cors_is_preflight(Origins allowed, struct MHD_Connection *handle, const char *method)
{
    return strcmp(method, MHD_HTTP_METHOD_OPTIONS) == 0 &&
           header_of(handle, "Access-Control-Request-Method") != NULL &&
           allowed_origin(allowed, handle) != NULL;
}

void cors_add_headers(Origins allowed, struct MHD_Connection *handle, struct MHD_Response *response)
{
    const char *origin = allowed_origin(allowed, handle);

    /* A cache must not give one origin's response, or that of a request without one, to another. */
    if (allowed.count > 0) {
        MHD_add_response_header(response, MHD_HTTP_HEADER_VARY, "Origin");
    }
    if (origin != NULL) {
        MHD_add_response_header(response, "Access-Control-Allow-Origin", origin);
        MHD_add_response_header(response, "Access-Control-Expose-Headers", "*");
    }
}

/* Allows the headers that were asked for, since a wildcard would not cover Authorization. */
struct MHD_Response *cors_answer_preflight(struct MHD_Connection *handle)
{
    const char *headers = header_of(handle, "Access-Control-Request-Headers");
    struct MHD_Response *response = MHD_create_response_from_buffer(0, "", MHD_RESPMEM_PERSISTENT);

    if (response == NULL) {
        return NULL;
    }
    MHD_add_response_header(response, "Access-Control-Allow-Methods", "GET, HEAD, POST");
    MHD_add_response_header(response, "Access-Control-Max-Age", PREFLIGHT_SECONDS);
    MHD_add_response_header(response, MHD_HTTP_HEADER_VARY, "Access-Control-Request-Headers");
    if (headers != NULL) {
        MHD_add_response_header(response, "Access-Control-Allow-Headers", headers);
    }
    return response;
}
