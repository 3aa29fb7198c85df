/* Writes tool calls as a model of a family would, for a template that does not write them. */
#pragma once

#include "worker/text/output/call_format.h"

typedef struct {
    Text name;
    Text arguments; /* A JSON object. Its numbers keep their digits. Other text does no harm. */
} WrittenCall;

/* It gets the text in pieces. Markup is the format's own text; the rest comes from the calls. */
typedef struct {
    Status (*write)(void *context, Text piece, bool is_markup);
    void *context;
} CallSink;

/* A format that has one call to an answer gets each on a line of its own. */
Status call_format_write(const CallFormat *format, const WrittenCall *calls, size_t count,
                         CallSink sink);

/* A sink that appends every piece to the buffer. */
CallSink call_sink_of_buffer(Buffer *buffer);
