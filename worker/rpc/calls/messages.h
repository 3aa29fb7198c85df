/* Between protobuf-c's messages and gRPC's buffers. */
#pragma once

#include <grpc/grpc.h>
#include <protobuf-c/protobuf-c.h>

#include "worker/rpc/calls/charge.h"

Status message_encode(const ProtobufCMessage *message, grpc_byte_buffer **encoded);

/* What is expected, and who pays for it. */
typedef struct {
    const ProtobufCMessageDescriptor *type;
    size_t largest; /* Also once it is inflated. */
    Charge *charge;
} Expectation;

/* Checks the size of a message that may be yet to come, and charges for it. */
Status message_admit(const Expectation *expected, size_t size);

/* It takes the buffer. Free the message with message_free, and then release the charge. */
Status message_decode(grpc_byte_buffer *encoded, const Expectation *expected,
                      ProtobufCMessage **message);
void message_free(ProtobufCMessage *message);
