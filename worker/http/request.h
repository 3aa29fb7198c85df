/* One HTTP request. Its handler has the connection's thread to itself, and may block. */
#pragma once

#include <microhttpd.h>

#include "common/buffer.h"
#include "common/sizes.h"

#define MAX_BODY_SIZE (16 * MEBIBYTE)

/* How long a client may keep its connection. */
typedef struct {
    unsigned idle_seconds; /* Zero: for ever. */

    /* Asked for each response. If not, that is the connection's last. */
    bool (*wants_requests)(const void *context);
    const void *context;
} KeepAlive;

/* A response that is sent as it is made. */
typedef struct {
    /* Appends something, waiting if it must, or nothing at the end. A failure cuts the connection.
     */
    Status (*produce)(void *context, Buffer *piece);
    void (*close)(void *context); /* Called once, however the response ends. */
    void *context;
} HttpStream;

typedef struct {
    struct MHD_Connection *connection;
    const char *method;
    const char *path;
    const KeepAlive *keep_alive;
    Status access; /* If the caller is not authenticated, the body is not kept. */
    Buffer body;
    Status body_status; /* It was too large. */

    bool has_responded;
    int wake_descriptor;
    HttpStream stream;
    Buffer piece;
    size_t piece_sent;
} HttpRequest;

/* For the server. A busy connection is not idle, however long its handler takes. */
HttpRequest *http_request_create(struct MHD_Connection *connection, const char *method,
                                 const char *path, const KeepAlive *keep_alive);
void http_request_add_body(HttpRequest *request, Text data);
void http_request_set_busy(HttpRequest *request, bool is_busy);
void http_request_destroy(HttpRequest *request);

void http_respond(HttpRequest *request, unsigned code, const char *content_type, Text body);
void http_respond_with_events(HttpRequest *request, HttpStream stream);

/* After this, any thread may wake the request. A wake before the wait is not lost. */
Status http_expect_wakes(HttpRequest *request);
void http_wake(void *request);

/* Fails once the client has gone. */
Status http_wait(HttpRequest *request);
