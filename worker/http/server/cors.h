/* Cross-origin resource sharing: the headers that let a web page read the worker's responses. */
#pragma once

#include <microhttpd.h>

#include "common/status.h"

/* The origins whose pages may use the worker. "*" stands for all. Zeroed, there are none. */
typedef struct {
    const char *const *names;
    size_t count;
} Origins;

/* Fails for a name that no browser would send as its Origin, such as one with a path. */
Status cors_check_origin(const char *name);

/* Whether a browser asks for an allowed page if it may send a request. It sends no token then. */
bool cors_is_preflight(Origins allowed, struct MHD_Connection *handle, const char *method);

/* Every response gets these, since a page must be able to read an error too. */
void cors_add_headers(Origins allowed, struct MHD_Connection *handle,
                      struct MHD_Response *response);

/* The response to a preflight, without the headers above. NULL for no memory. */
struct MHD_Response *cors_answer_preflight(struct MHD_Connection *handle);
