/* Cross-origin resource sharing: the headers that let a web page read the worker's responses. */
#pragma once

#include <microhttpd.h>

#include "common/status.h"

/* The origins whose pages may use the worker. "*" stands for all, and an empty list for none. */
typedef struct {
    const char *const *names;
    size_t count;
} Origins;

/* Fails for a name that no browser would send as its Origin, such as one with a path. */
Status cors_check_origin(const char *name);

/* Whether this is a browser's preflight request for an allowed origin. It carries no token. */
bool cors_is_preflight(Origins allowed, struct MHD_Connection *handle, const char *method);

/* Every response gets the CORS headers, since a page must be able to read an error too. */
void cors_add_headers(Origins allowed, struct MHD_Connection *handle,
                      struct MHD_Response *response);

/* Creates the response to a preflight, without the headers above. NULL if out of memory. */
struct MHD_Response *cors_answer_preflight(struct MHD_Connection *handle);
