/*
 * A response that is sent while it is written, such as one of server-sent events. libmicrohttpd
 * sends its headers and its end. What lies between is written straight to the socket, because the
 * library writes only on the connection's thread.
 */
#pragma once

#include "worker/http/server/request.h"

#define EVENT_STREAM "text/event-stream; charset=utf-8"

void http_respond_with_stream(HttpRequest *request, const char *content_type, HttpStream stream);

/* The functions below are for the stream's `run`, and for a `stand_in` of connection_wake. */

/* Sends what the socket takes at once, and buffers the rest. The stream must be flushed first. */
Status stream_send(HttpRequest *request, Text events);

static inline bool stream_is_flushed(const HttpRequest *request)
{
    return request->unsent.size == 0;
}

/* Waits until the buffer is sent. Fails if the client takes nothing for the idle timeout. */
Status stream_flush(HttpRequest *request);
