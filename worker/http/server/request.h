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

/* The callbacks of a streamed response: see stream.h. */
typedef struct {
    Status (*run)(void *context); /* Sends the whole body. A failure cuts the connection. */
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
    bool takes_chunks; /* HTTP/1.0 has no chunked encoding. */

    /* If authentication (`access`) or admission (`refusal`) has failed, the body is not kept. */
    Status access;
    Status refusal;    /* The request is too large, or the worker is full. */
    bool is_cut_short; /* The request was refused on its headers, so its body is never read. */

    Buffer body;
    size_t discarded_size; /* The body's first bytes that have been parsed and freed. */
    json_t *long_numbers;  /* The body's table: see common/json/long_numbers.h. */
    Bill bill;
    MemoryAccount memory;

    RequestRecord record;
    unsigned code; /* The HTTP status of the response, or of its stream's failure; 0 until known. */
    bool has_responded;
    HttpStream stream;
    Buffer unsent; /* The stream's bytes from offset `sent` on are still to be written. */
    size_t sent;
} HttpRequest;

/* The server calls these in this order. The idle timeout is off while a request is busy. */
void http_request_admit(HttpRequest *request);
void http_request_add_body(HttpRequest *request, Text data);
void http_request_set_busy(HttpRequest *request, bool is_busy);
void http_request_end(HttpRequest *request);
void http_request_linger(const HttpRequest *request);

/* Returns a header's value, or "" if the request has none. */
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

/* Responds with a copy of `body`. This can fail only for one over SMALL_RESPONSE_SIZE. */
Status http_respond(HttpRequest *request, unsigned code, const char *content_type, Text body);

/* Responds without a copy. Takes the buffer, which must already be charged to the request. */
void http_respond_with_buffer(HttpRequest *request, unsigned code, const char *content_type,
                              Buffer *body);

/*
 * Adds the common headers and queues the response, which it takes. A NULL response, for lack of
 * memory, queues nothing. `content_type` is NULL if there is no body.
 */
void http_queue(HttpRequest *request, unsigned code, const char *content_type,
                struct MHD_Response *response);
