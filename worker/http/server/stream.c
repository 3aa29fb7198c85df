#include "worker/http/server/stream.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>

/* libmicrohttpd calls this for the body. It writes the whole stream itself, and returns the end. */
static ssize_t run_stream(void *context, uint64_t position, char *block, size_t capacity)
{
    HttpRequest *request = context;
    (void)position;
    (void)block;
    (void)capacity;

    http_request_set_busy(request, true);
    Status status = request->stream.run(request->stream.context);
    http_request_set_busy(request, false);

    return failed(status) ? MHD_CONTENT_READER_END_WITH_ERROR : MHD_CONTENT_READER_END_OF_STREAM;
}

void http_respond_with_stream(HttpRequest *request, const char *content_type, HttpStream stream)
{
    struct MHD_Response *response =
        MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, 1, run_stream, request, NULL);

    if (response != NULL) {
        MHD_add_response_header(response, "X-Accel-Buffering", "no"); /* For nginx. */
    }
    request->stream = stream;
    http_queue(request, MHD_HTTP_OK, content_type, response);
}

/* Returns the bytes written, 0 if the socket is full, or a negative number on failure. */
static ssize_t write_some(const HttpRequest *request, Text data)
{
    if (request->session != NULL) {
        ssize_t count = gnutls_record_send(request->session, data.data, data.size);
        return count == GNUTLS_E_AGAIN || count == GNUTLS_E_INTERRUPTED ? 0 : count;
    }

    ssize_t count =
        send(connection_socket(request->connection), data.data, data.size, MSG_NOSIGNAL);
    return count < 0 && (errno == EAGAIN || errno == EINTR) ? 0 : count;
}

static Status write_unsent(HttpRequest *request)
{
    Buffer *unsent = &request->unsent;

    while (request->sent < unsent->size) {
        ssize_t count = write_some(request, text_after(text_of_buffer(unsent), request->sent));
        if (count <= 0) {
            return count == 0 ? success() : failure(STATUS_CANCELLED, "the connection was closed");
        }
        request->sent += (size_t)count;
    }

    if (unsent->size > SMALL_RESPONSE_SIZE) {
        buffer_free(unsent);
    }
    request->sent = unsent->size = 0;
    return success();
}

Status stream_send(HttpRequest *request, Text events)
{
    Buffer *unsent = &request->unsent;
    char head[24];

    if (events.size == 0) {
        return success(); /* An empty chunk would end the response. */
    }

    size_t head_size =
        request->takes_chunks ? (size_t)snprintf(head, sizeof head, "%zx\r\n", events.size) : 0;
    size_t tail_size = request->takes_chunks ? 2 : 0;
    size_t size = head_size + events.size + tail_size;

    TRY(buffer_reserve(unsent, size));
    TRY(buffer_append(unsent, head, head_size));
    TRY(buffer_append(unsent, events.data, events.size));
    TRY(buffer_append(unsent, "\r\n", tail_size));
    return write_unsent(request);
}

Status stream_flush(HttpRequest *request)
{
    struct pollfd watched = {connection_socket(request->connection), POLLOUT};
    struct timespec patience = {request->idle_seconds};

    while (!stream_is_flushed(request)) {
        if (ppoll(&watched, 1, request->idle_seconds > 0 ? &patience : NULL, NULL) == 0) {
            return failure(STATUS_CANCELLED, "the client has stopped reading");
        }
        TRY(write_unsent(request));
    }
    return success();
}
