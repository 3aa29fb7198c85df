/* Converts between protobuf-c's messages and gRPC's buffers. */
#pragma once

#include <grpc/grpc.h>
#include <protobuf-c/protobuf-c.h>

#include "worker/rpc/calls/charge.h"

Status message_encode(const ProtobufCMessage *message, grpc_byte_buffer **encoded);

/* The type and size limit of an incoming message, and the charge that pays for its memory. */
typedef struct {
    const ProtobufCMessageDescriptor *type;
    size_t largest; /* The limit applies both before and after decompression. */
    Charge *charge;
} Expectation;

/* Checks a message's size and charges for it, possibly before the message has arrived. */
Status message_admit(const Expectation *expected, size_t size);

/* Takes ownership of the buffer. Free the message with message_free, then release the charge. */
Status message_decode(grpc_byte_buffer *encoded, const Expectation *expected,
                      ProtobufCMessage **message);
void message_free(ProtobufCMessage *message);
