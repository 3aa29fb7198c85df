#include "worker/http/request.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define STREAM_BLOCK_SIZE (16 * KIBIBYTE)

HttpRequest *http_request_create(struct MHD_Connection *connection, const char *method,
                                 const char *path, const KeepAlive *keep_alive)
{
    HttpRequest *request = malloc(sizeof *request);

    if (request != NULL) {
        *request = (HttpRequest){connection, method, path, keep_alive, .wake_descriptor = -1};
    }
    return request;
}

/* The rest of a body that is too large is read all the same, so that the client gets to hear why.
 */
void http_request_add_body(HttpRequest *request, Text data)
{
    if (failed(request->access) || failed(request->body_status)) {
        return;
    }

    request->body_status =
        data.size <= MAX_BODY_SIZE - request->body.size
            ? buffer_append(&request->body, data.data, data.size)
            : failure(STATUS_INVALID_ARGUMENT, "the request's body is over the limit of %zu MiB",
                      MAX_BODY_SIZE / MEBIBYTE);
}

void http_request_set_busy(HttpRequest *request, bool is_busy)
{
    MHD_set_connection_option(request->connection, MHD_CONNECTION_OPTION_TIMEOUT,
                              is_busy ? 0U : request->keep_alive->idle_seconds);
}

void http_request_destroy(HttpRequest *request)
{
    if (request == NULL) {
        return;
    }

    if (request->stream.close != NULL) {
        request->stream.close(request->stream.context);
    }
    if (request->wake_descriptor >= 0) {
        close(request->wake_descriptor);
    }
    buffer_free(&request->body);
    buffer_free(&request->piece);
    free(request);
}

/* A balancer chooses a worker for each connection, so a retry on this one would come back here. */
static bool should_close(const HttpRequest *request, unsigned code)
{
    const KeepAlive *keep_alive = request->keep_alive;

    return code == MHD_HTTP_SERVICE_UNAVAILABLE || !keep_alive->wants_requests(keep_alive->context);
}

static void queue(HttpRequest *request, unsigned code, const char *content_type,
                  struct MHD_Response *response)
{
    if (response == NULL) {
        return;
    }

    MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE, content_type);
    MHD_add_response_header(response, MHD_HTTP_HEADER_CACHE_CONTROL, "no-cache");
    MHD_add_response_header(response, "X-Content-Type-Options", "nosniff");
    if (code == MHD_HTTP_UNAUTHORIZED) {
        MHD_add_response_header(response, MHD_HTTP_HEADER_WWW_AUTHENTICATE, "Bearer");
    }
    if (should_close(request, code)) {
        MHD_add_response_header(response, MHD_HTTP_HEADER_CONNECTION, "close");
    }
    request->has_responded = MHD_queue_response(request->connection, code, response) == MHD_YES;
    MHD_destroy_response(response);
}

void http_respond(HttpRequest *request, unsigned code, const char *content_type, Text body)
{
    queue(request, code, content_type,
          MHD_create_response_from_buffer(body.size, (void *)body.data, MHD_RESPMEM_MUST_COPY));
}

static ssize_t read_stream(void *context, uint64_t position, char *block, size_t capacity)
{
    HttpRequest *request = context;
    (void)position;

    if (request->piece_sent == request->piece.size) {
        request->piece_sent = request->piece.size = 0;

        http_request_set_busy(request, true);
        Status status = request->stream.produce(request->stream.context, &request->piece);
        http_request_set_busy(request, false);

        if (failed(status) || request->piece.size == 0) {
            return failed(status) ? MHD_CONTENT_READER_END_WITH_ERROR
                                  : MHD_CONTENT_READER_END_OF_STREAM;
        }
    }

    size_t size = smaller(capacity, request->piece.size - request->piece_sent);
    memcpy(block, request->piece.data + request->piece_sent, size);
    request->piece_sent += size;
    return (ssize_t)size;
}

void http_respond_with_events(HttpRequest *request, HttpStream stream)
{
    struct MHD_Response *response = MHD_create_response_from_callback(
        MHD_SIZE_UNKNOWN, STREAM_BLOCK_SIZE, read_stream, request, NULL);

    if (response != NULL) {
        MHD_add_response_header(response, "X-Accel-Buffering", "no"); /* For nginx. */
    }
    request->stream = stream;
    queue(request, MHD_HTTP_OK, "text/event-stream; charset=utf-8", response);
}

Status http_expect_wakes(HttpRequest *request)
{
    request->wake_descriptor = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);

    return request->wake_descriptor >= 0
               ? success()
               : failure(STATUS_RESOURCE_EXHAUSTED, "too many files are open");
}

void http_wake(void *request)
{
    eventfd_write(((const HttpRequest *)request)->wake_descriptor, 1);
}

Status http_wait(HttpRequest *request)
{
    int socket =
        MHD_get_connection_info(request->connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    struct pollfd watched[] = {{socket, POLLRDHUP}, {request->wake_descriptor, POLLIN}};
    eventfd_t count = 0;

    while (poll(watched, COUNT_OF(watched), -1) < 0) {
        if (errno != EINTR) {
            return status_from_errno(errno, "waiting for an answer");
        }
    }
    if (watched[0].revents != 0) {
        return failure(STATUS_CANCELLED, "the connection was closed");
    }

    eventfd_read(request->wake_descriptor, &count);
    return success();
}
