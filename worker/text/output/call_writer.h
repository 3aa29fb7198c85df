/* Writes tool calls as a model of a family would, for a template that does not write them. */
#pragma once

#include "worker/text/output/call_format.h"

typedef struct {
    Text name;

    /* The arguments are a JSON object, whose numbers keep their digits. Other text is safe too. */
    Text arguments;
} WrittenCall;

/*
 * A sink receives text in pieces. Markup is the format's own text. The rest comes from the calls.
 */
typedef struct {
    Status (*write)(void *context, Text piece, bool is_markup);
    void *context;
} CallSink;

/* Writes the calls. If the format allows only one call in an answer, each gets its own line. */
Status call_format_write(const CallFormat *format, const WrittenCall *calls, size_t count,
                         CallSink sink);

/* Returns a sink that appends every piece to the buffer. */
CallSink call_sink_of_buffer(Buffer *buffer);
