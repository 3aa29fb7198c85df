#include "worker/http/server/request.h"

#include <poll.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/hash.h"
#include "common/system.h"

/* An upload must grow by this much to count as active, or a trickle could keep its place. */
#define UPLOAD_STEP (16 * KIBIBYTE)
#define DISCARDING_STEP (256 * KIBIBYTE)
#define MOST_LINGERING_SECONDS 30.0
#define PROTECTED_LINGERING_SECONDS 0.5 /* After this, a crowded server may evict it. */
#define LINGERING_SILENCE_MILLISECONDS 2000
#define RETRY_AFTER_SECONDS "1"
#define CLIENT_HAS_GONE 499 /* This is nginx's code for it. */

const char *http_header(const HttpRequest *request, const char *name)
{
    const char *value = MHD_lookup_connection_value(request->handle, MHD_HEADER_KIND, name);

    return value != NULL ? value : "";
}

Status http_certificate(const HttpRequest *request, Digest *digest)
{
    const gnutls_datum_t *chain =
        request->session != NULL ? gnutls_certificate_get_peers(request->session, &(unsigned){0})
                                 : NULL;

    *digest = (Digest){0};
    return chain == NULL || hash_once(chain[0].data, chain[0].size, digest)
               ? success()
               : out_of_memory("the client's certificate");
}

Status http_hold(HttpRequest *request, size_t size)
{
    return request->is_probe ? success() : memory_account_hold(&request->memory, size);
}

void http_release(HttpRequest *request, size_t size)
{
    if (!request->is_probe) {
        memory_account_release(&request->memory, size);
    }
}

static Status check_body_size(size_t size)
{
    return size <= MAX_BODY_SIZE
               ? success()
               : failure(STATUS_INVALID_ARGUMENT, "the request's body is over the limit of %zu MiB",
                         MAX_BODY_SIZE / MEBIBYTE);
}

static bool wants_work(const HttpRequest *request)
{
    return !request->is_probe && !failed(request->access) && !failed(request->refusal);
}

static Status check_headers(HttpRequest *request)
{
    size_t length = strtoull(http_header(request, MHD_HTTP_HEADER_CONTENT_LENGTH), NULL, 10);

    TRY(check_body_size(length));
    if (!wants_work(request)) {
        return success();
    }

    /* Check that the whole body would fit now, but charge only for the bytes that arrive. */
    TRY(http_hold(request, length));
    http_release(request, length);
    return connection_take_place(request->connection);
}

void http_request_admit(HttpRequest *request)
{
    record_begin(&request->record, request->serving,
                 text_of(http_header(request, REQUEST_ID_HEADER)));
    request->record.is_probe = request->is_probe;
    request->bill.budget = &request->serving->budgets->request_bytes;
    memory_account_open(&request->memory, &request->bill, 0, STATUS_INVALID_ARGUMENT);

    connection_set_activity(request->connection, ACTIVITY_UPLOADING);
    request->refusal = check_headers(request);
    request->is_cut_short = failed(request->refusal);
}

void http_discard_body(HttpRequest *request, size_t unread_size)
{
    size_t size = request->body.size - unread_size - request->discarded_size;

    if (size >= DISCARDING_STEP) {
        size_t page_size = (size_t)getpagesize();
        char *start = request->body.data + request->discarded_size;
        size_t to_boundary = (page_size - (uintptr_t)start % page_size) % page_size;

        size = (size - to_boundary) / page_size * page_size;
        madvise(start + to_boundary, size, MADV_DONTNEED);
        request->discarded_size += to_boundary + size;
        http_release(request, to_boundary + size);
    }
}

void http_free_body(HttpRequest *request)
{
    size_t held_size = request->body.size - request->discarded_size;

    buffer_free(&request->body);
    request->discarded_size = 0;
    http_release(request, held_size);
}

/* The buffer's spare capacity is never written, and so takes no memory. */
static Status append_body(HttpRequest *request, Text data)
{
    TRY(check_body_size(request->body.size + data.size));
    TRY(http_hold(request, data.size));
    return buffer_append(&request->body, data.data, data.size);
}

/* After a refusal the rest is read all the same, since no response can be sent in mid-body. */
void http_request_add_body(HttpRequest *request, Text data)
{
    size_t steps = request->body.size / UPLOAD_STEP;

    if (!wants_work(request)) {
        return;
    }

    request->refusal = append_body(request, data);
    if (failed(request->refusal)) {
        http_free_body(request);
        connection_set_activity(request->connection, ACTIVITY_ANSWERED);
    } else if (request->body.size / UPLOAD_STEP > steps) {
        connection_set_activity(request->connection, ACTIVITY_UPLOADING);
    }
}

void http_request_set_busy(HttpRequest *request, bool is_busy)
{
    connection_set_activity(request->connection,
                            is_busy || wants_work(request) ? ACTIVITY_BUSY : ACTIVITY_ANSWERED);
    MHD_set_connection_option(request->handle, MHD_CONNECTION_OPTION_TIMEOUT,
                              is_busy ? 0U : request->idle_seconds);
}

static void end_record(const HttpRequest *request)
{
    bool has_gone = request->code == 0 || request->record.fault.code == STATUS_CANCELLED;
    char status[16];

    snprintf(status, sizeof status, "%u", has_gone ? CLIENT_HAS_GONE : request->code);
    record_end(&request->record, status);
}

void http_request_end(HttpRequest *request)
{
    if (request->stream.close != NULL) {
        request->stream.close(request->stream.context);
    }
    end_record(request);
    buffer_free(&request->body);
    buffer_free(&request->unsent);
    json_decref(request->long_numbers);
    memory_account_close(&request->memory);

    connection_leave_place(request->connection);
    connection_set_activity(request->connection,
                            request->is_cut_short ? ACTIVITY_CLOSING : ACTIVITY_IDLE);
}

/*
 * Many clients send their whole body before they read. If the socket were closed under them, they
 * would see a reset and never the refusal. So what they send is dropped until they hang up.
 */
void http_request_linger(const HttpRequest *request)
{
    struct pollfd watched = {connection_socket(request->connection), POLLIN};
    double start = system_seconds();
    char dropped[16 * KIBIBYTE];

    if (!request->is_cut_short) {
        return;
    }

    shutdown(watched.fd, SHUT_WR);
    while (!failed(connection_check(request->connection)) &&
           poll(&watched, 1, LINGERING_SILENCE_MILLISECONDS) > 0 &&
           recv(watched.fd, dropped, sizeof dropped, 0) > 0) {
        double seconds = system_seconds() - start;

        if (seconds > MOST_LINGERING_SECONDS) {
            return;
        }
        if (seconds < PROTECTED_LINGERING_SECONDS) {
            connection_set_activity(request->connection, ACTIVITY_CLOSING);
        }
    }
}

/* A balancer chooses a worker for each connection, so a retry on this one would come back here. */
static bool should_close(const HttpRequest *request, unsigned code)
{
    return code == MHD_HTTP_SERVICE_UNAVAILABLE || failed(serving_check_health(request->serving)) ||
           connection_is_crowded(request->connection);
}

void http_queue(HttpRequest *request, unsigned code, const char *content_type,
                struct MHD_Response *response)
{
    if (response == NULL) {
        return;
    }

    if (content_type != NULL) {
        MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE, content_type);
    }
    cors_add_headers(request->origins, request->handle, response);
    MHD_add_response_header(response, MHD_HTTP_HEADER_CACHE_CONTROL, "no-cache");
    MHD_add_response_header(response, "X-Content-Type-Options", "nosniff");
    MHD_add_response_header(response, REQUEST_ID_HEADER, request->record.id);
    MHD_add_response_header(response, "Request-Id", request->record.id); /* Anthropic's name. */
    if (code == MHD_HTTP_UNAUTHORIZED) {
        MHD_add_response_header(response, MHD_HTTP_HEADER_WWW_AUTHENTICATE, "Bearer");
    }
    if (code == MHD_HTTP_TOO_MANY_REQUESTS) {
        MHD_add_response_header(response, MHD_HTTP_HEADER_RETRY_AFTER, RETRY_AFTER_SECONDS);
    }
    if (should_close(request, code)) {
        MHD_add_response_header(response, MHD_HTTP_HEADER_CONNECTION, "close");
    }
    request->code = code;
    request->has_responded = MHD_queue_response(request->handle, code, response) == MHD_YES;
    MHD_destroy_response(response);
}

Status http_respond(HttpRequest *request, unsigned code, const char *content_type, Text body)
{
    if (body.size > SMALL_RESPONSE_SIZE) {
        TRY(http_hold(request, body.size));
    }
    http_queue(
        request, code, content_type,
        MHD_create_response_from_buffer(body.size, (void *)body.data, MHD_RESPMEM_MUST_COPY));
    return success();
}

void http_respond_with_buffer(HttpRequest *request, unsigned code, const char *content_type,
                              Buffer *body)
{
    struct MHD_Response *response =
        MHD_create_response_from_buffer(body->size, body->data, MHD_RESPMEM_MUST_FREE);

    if (response != NULL) {
        *body = (Buffer){0};
    }
    http_queue(request, code, content_type, response);
}
