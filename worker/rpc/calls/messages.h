/* Converts between protobuf-c's messages and gRPC's buffers. */
#pragma once

#include <grpc/grpc.h>
#include <protobuf-c/protobuf-c.h>

#include "worker/rpc/calls/charge.h"

Status message_encode(const ProtobufCMessage *message, grpc_byte_buffer **encoded);

/*
 * A large `bytes` field of a nested message, which gRPC sends from where it lies. The outer message
 * is given without the nested one, and the nested one without the field.
 */
typedef struct {
    const ProtobufCMessage *parent; /* The nested message. If it is NULL, nothing is added. */
    const char *parent_name;        /* The nested message's field in the outer one. */
    const char *name;
    grpc_slice bytes; /* The encoded message takes a reference of its own. */
} Bulk;

/* The bytes that the message takes once it is encoded. */
size_t message_size(const ProtobufCMessage *message, const Bulk *bulk);

/* The bulk's bytes start 12 bytes into the message, so a client can use its floats in place. */
Status message_encode_with_bulk(const ProtobufCMessage *message, const Bulk *bulk,
                                grpc_byte_buffer **encoded);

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
