#include "worker/rpc/calls/messages.h"

#include <malloc.h>
#include <stdlib.h>
#include <zlib.h>

#include "worker/rpc/calls/plumbing.h"

/*
 * Decoding may allocate this factor times a message's size, plus the allowance. A token of one byte
 * becomes four, and the allowance has room for some 50,000 rows or chat messages. Without a limit,
 * each two bytes could ask for two hundred.
 */
#define DECODING_FACTOR 5
#define DECODING_ALLOWANCE (16 * MEBIBYTE)
#define MALLOC_OVERHEAD 16

#define TRIMMING_SIZE (32 * MEBIBYTE)
#define GZIP_OR_DEFLATE (MAX_WBITS + 32) /* zlib then tells them apart by their headers. */

enum {
    WIRE_TYPE_BITS = 3,
    LENGTH_SIZE = 5, /* The longest varint that a length may be. */
    FIELD_HEADER_SIZE = 1 + LENGTH_SIZE,
};

/* Writes the tag of a field whose number is below 16, and its length as a padded varint. */
static void write_field_header(const ProtobufCMessage *message, const char *name, size_t length,
                               uint8_t header[FIELD_HEADER_SIZE])
{
    uint32_t number =
        protobuf_c_message_descriptor_get_field_by_name(message->descriptor, name)->id;

    header[0] = (uint8_t)(number << WIRE_TYPE_BITS | PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED);
    for (size_t index = 1; index <= LENGTH_SIZE; index++, length >>= 7) {
        header[index] = (uint8_t)((length & 0x7F) | (index < LENGTH_SIZE ? 0x80 : 0));
    }
}

size_t message_size(const ProtobufCMessage *message, const Bulk *bulk)
{
    size_t size = protobuf_c_message_get_packed_size(message);

    return bulk->parent == NULL
               ? size
               : size + 2 * (size_t)FIELD_HEADER_SIZE + GRPC_SLICE_LENGTH(bulk->bytes) +
                     protobuf_c_message_get_packed_size(bulk->parent);
}

/* Fields may come in any order, so the bulk is first, and protobuf-c packs the rest behind it. */
Status message_encode_with_bulk(const ProtobufCMessage *message, const Bulk *bulk,
                                grpc_byte_buffer **encoded)
{
    size_t parent_size =
        bulk->parent != NULL ? protobuf_c_message_get_packed_size(bulk->parent) : 0;
    size_t size = parent_size + protobuf_c_message_get_packed_size(message);
    grpc_slice slices[3];
    size_t count = 0;

    /* This uses malloc, because gRPC's allocator aborts when it fails. */
    uint8_t *bytes = malloc(size + 1);
    if (bytes == NULL) {
        return out_of_memory("a response");
    }

    if (bulk->parent != NULL) {
        size_t bulk_size = GRPC_SLICE_LENGTH(bulk->bytes);
        uint8_t headers[2][FIELD_HEADER_SIZE];

        write_field_header(message, bulk->parent_name, FIELD_HEADER_SIZE + bulk_size + parent_size,
                           headers[0]);
        write_field_header(bulk->parent, bulk->name, bulk_size, headers[1]);
        slices[count++] = grpc_slice_from_copied_buffer((const char *)headers, sizeof headers);
        slices[count++] = grpc_slice_ref(bulk->bytes);
        protobuf_c_message_pack(bulk->parent, bytes);
    }
    protobuf_c_message_pack(message, bytes + parent_size);
    slices[count++] = grpc_slice_new(bytes, size, free);

    *encoded = grpc_raw_byte_buffer_create(slices, count);
    while (count > 0) {
        grpc_slice_unref(slices[--count]);
    }
    return success();
}

Status message_encode(const ProtobufCMessage *message, grpc_byte_buffer **encoded)
{
    return message_encode_with_bulk(message, &(Bulk){0}, encoded);
}

/* Two copies exist at a time: gRPC's pieces and the joined bytes, then those and the message. */
Status message_admit(const Expectation *expected, size_t size)
{
    if (size > expected->largest) {
        return failure(STATUS_RESOURCE_EXHAUSTED, "the %s is over the limit of %zu bytes",
                       expected->type->short_name, expected->largest);
    }
    return charge_cover(expected->charge, 2 * size);
}

static Status join_pieces(const grpc_slice_buffer *pieces, const Expectation *expected,
                          Buffer *bytes)
{
    TRY(message_admit(expected, pieces->length));
    TRY(buffer_reserve(bytes, pieces->length));

    for (size_t index = 0; index < pieces->count; index++) {
        Text piece = text_of_slice(&pieces->slices[index]);
        TRY(buffer_append(bytes, piece.data, piece.size));
    }
    return success();
}

/* Inflates into `bytes`, or only counts if that is NULL. It stops soon after `largest` bytes. */
static Status run_inflater(z_stream *inflater, const grpc_slice_buffer *pieces, size_t largest,
                           Buffer *bytes)
{
    uint8_t part[16 * KIBIBYTE];
    size_t next = 0;
    int result = Z_OK;

    while (result == Z_OK && inflater->total_out <= largest) {
        while (inflater->avail_in == 0 && next < pieces->count) {
            Text piece = text_of_slice(&pieces->slices[next++]);
            inflater->next_in = (uint8_t *)piece.data;
            inflater->avail_in = (unsigned)piece.size;
        }

        inflater->next_out = part;
        inflater->avail_out = sizeof part;
        result = inflate(inflater, Z_NO_FLUSH);
        if (bytes != NULL) {
            TRY(buffer_append(bytes, part, sizeof part - inflater->avail_out));
        }
    }

    if (result == Z_MEM_ERROR) {
        return out_of_memory("a compressed message");
    }
    return result == Z_OK || result == Z_STREAM_END
               ? success()
               : failure(STATUS_INVALID_ARGUMENT, "the message cannot be decompressed");
}

/* The first run finds the size, so a message that inflates too far is refused at no cost. */
static Status measure_and_inflate(z_stream *inflater, const grpc_slice_buffer *pieces,
                                  const Expectation *expected, Buffer *bytes)
{
    TRY(message_admit(expected, pieces->length));
    TRY(run_inflater(inflater, pieces, expected->largest, NULL));
    TRY(message_admit(expected, inflater->total_out));
    TRY(buffer_reserve(bytes, inflater->total_out));

    inflateReset(inflater);
    inflater->avail_in = 0;
    return run_inflater(inflater, pieces, expected->largest, bytes);
}

/* Inflates a message within its limit, which gRPC's own decompression would ignore. */
static Status inflate_pieces(const grpc_slice_buffer *pieces, const Expectation *expected,
                             Buffer *bytes)
{
    z_stream inflater = {0};

    if (inflateInit2(&inflater, GZIP_OR_DEFLATE) != Z_OK) {
        return out_of_memory("a compressed message");
    }

    Status status = measure_and_inflate(&inflater, pieces, expected, bytes);
    inflateEnd(&inflater);
    return status;
}

typedef struct {
    Charge *charge;
    size_t used;
    size_t most;
    Status status;
} Allowance;

static void *allocate_within(void *context, size_t size)
{
    Allowance *allowance = context;

    allowance->used += size + MALLOC_OVERHEAD;
    allowance->status =
        allowance->used <= allowance->most
            ? charge_cover(allowance->charge, allowance->used)
            : failure(STATUS_RESOURCE_EXHAUSTED, "the message has too many parts to decode");
    if (failed(allowance->status)) {
        return NULL;
    }

    void *memory = malloc(size);
    if (memory == NULL) {
        allowance->status = out_of_memory("a message");
    }
    return memory;
}

static void free_within(void *context, void *memory)
{
    (void)context;
    free(memory);
}

static Status unpack(Text bytes, const Expectation *expected, ProtobufCMessage **message)
{
    Allowance allowance = {expected->charge, .used = bytes.size,
                           .most = (1 + DECODING_FACTOR) * bytes.size + DECODING_ALLOWANCE};
    ProtobufCAllocator allocator = {allocate_within, free_within, &allowance};

    *message = protobuf_c_message_unpack(expected->type, &allocator, bytes.size,
                                         (const uint8_t *)bytes.data);
    if (*message != NULL) {
        return success();
    }
    TRY(allowance.status);
    return failure(STATUS_INVALID_ARGUMENT, "the message is no valid %s",
                   expected->type->short_name);
}

/* Without a trim, each thread's arena would keep the pages of a large message's many pieces. */
static void free_pieces(grpc_byte_buffer *encoded)
{
    size_t size = grpc_byte_buffer_length(encoded);

    grpc_byte_buffer_destroy(encoded);
    if (size >= TRIMMING_SIZE) {
        malloc_trim(0);
    }
}

Status message_decode(grpc_byte_buffer *encoded, const Expectation *expected,
                      ProtobufCMessage **message)
{
    const grpc_slice_buffer *pieces = &encoded->data.raw.slice_buffer;
    Buffer bytes = {0};
    Status status = encoded->data.raw.compression == GRPC_COMPRESS_NONE
                        ? join_pieces(pieces, expected, &bytes)
                        : inflate_pieces(pieces, expected, &bytes);

    free_pieces(encoded);
    if (!failed(status)) {
        status = unpack(text_of_buffer(&bytes), expected, message);
    }
    buffer_free(&bytes);
    return status;
}

void message_free(ProtobufCMessage *message)
{
    protobuf_c_message_free_unpacked(message, NULL);
}
