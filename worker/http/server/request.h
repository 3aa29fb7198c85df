/* One HTTP request. Its handler has the connection's thread to itself, and may block. */
#pragma once

#include <gnutls/gnutls.h>
#include <jansson.h>
#include <microhttpd.h>

#include "common/buffer.h"
#include "common/sizes.h"
#include "worker/http/server/connections.h"
#include "worker/http/server/cors.h"
#include "worker/serving/memory_account.h"
#include "worker/serving/record.h"

#define REQUEST_ID_HEADER "X-Request-Id"
#define HTTP_CONTENT_TOO_LARGE 413 /* Its name in libmicrohttpd varies by version. */
#define MAX_BODY_SIZE (16 * MEBIBYTE)

/* A response up to this size is outside the budget, so that an error can always be sent. */
#define SMALL_RESPONSE_SIZE (64 * KIBIBYTE)

/* What makes a response that is sent as it is made: see stream.h. */
typedef struct {
    Status (*run)(void *context); /* Sends it all. A failure cuts the connection. */
    void (*close)(void *context); /* Called once, however the response ends. */
    void *context;
} HttpStream;

typedef struct {
    const Serving *serving;
    Connection *connection;
    struct MHD_Connection *handle;
    gnutls_session_t session; /* NULL without TLS. */
    unsigned idle_seconds;
    Origins origins;

    const char *method;
    const char *path;
    bool is_probe;
    bool takes_chunks; /* HTTP/1.0 does not. */

    /* If either has failed, the body is not kept. */
    Status access;
    Status refusal;    /* It is too large, or the worker is full. */
    bool is_cut_short; /* It was refused for its headers, and its body is never read. */

    Buffer body;
    size_t discarded_size; /* Of the body's start, which has been parsed and is no longer held. */
    json_t *long_numbers;  /* Of the parsed body: see common/json/long_numbers.h. */
    MemoryAccount memory;

    RequestRecord record;
    unsigned code; /* Of the response, or of the failure that ended its stream; 0 until then. */
    bool has_responded;
    HttpStream stream;
    Buffer unsent; /* Of the stream, from `sent` on. */
    size_t sent;
} HttpRequest;

/* For the server, in this order. A busy connection is not idle, however long its handler takes. */
void http_request_admit(HttpRequest *request);
void http_request_add_body(HttpRequest *request, Text data);
void http_request_set_busy(HttpRequest *request, bool is_busy);
void http_request_end(HttpRequest *request);
void http_request_linger(const HttpRequest *request);

/* Empty if there is none. */
const char *http_header(const HttpRequest *request, const char *name);

/* The SHA-256 of the client's certificate, or all zeros if it has sent none. */
Status http_certificate(const HttpRequest *request, Digest *digest);

/*
 * Counts memory against the worker's budget, until it is released or the request ends. It fails
 * with RESOURCE_EXHAUSTED while others hold too much, and with INVALID_ARGUMENT if it never fits.
 */
Status http_hold(HttpRequest *request, size_t size);
void http_release(HttpRequest *request, size_t size);

/* Gives the system back the memory of all but the last `unread_size` bytes of the body. */
void http_discard_body(HttpRequest *request, size_t unread_size);
void http_free_body(HttpRequest *request);

/* It fails only for a body that is not small. */
Status http_respond(HttpRequest *request, unsigned code, const char *content_type, Text body);

/* The same without a copy. It takes the buffer, whose memory the request already holds. */
void http_respond_with_buffer(HttpRequest *request, unsigned code, const char *content_type,
                              Buffer *body);

/* Takes the response, which may be NULL for no memory. Without a body, `content_type` is NULL. */
void http_queue(HttpRequest *request, unsigned code, const char *content_type,
                struct MHD_Response *response);
