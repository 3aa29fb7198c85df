/* Converts between protobuf-c's values and ours. Each `string` field arrives as bytes. */
#pragma once

#include <protobuf-c/protobuf-c.h>

#include "common/buffer.h"
#include "proto/worker.pb-c.h"
#include "worker/forward/sampling.h"

static inline Text text_from_wire(ProtobufCBinaryData bytes)
{
    return (Text){bytes.data != NULL ? (const char *)bytes.data : "", bytes.len};
}

/* For a `string` field, the text must be valid UTF-8, or the client's call fails. */
static inline ProtobufCBinaryData text_to_wire(Text text)
{
    return (ProtobufCBinaryData){text.size, (uint8_t *)text.data};
}

static inline ProtobufCBinaryData string_to_wire(const char *string)
{
    return text_to_wire(text_of(string));
}

/* Copies a name or path to `string`, which has room for `longest` bytes and a NUL. */
Status string_from_wire(ProtobufCBinaryData bytes, const char *field, size_t longest, char *string);

/* A missing message, which is NULL, gives the default sampling. */
Sampling sampling_from_wire(const Wire__Sampling *sampling);
