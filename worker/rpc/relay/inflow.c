#include "worker/rpc/relay/inflow.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/sizes.h"
#include "common/system.h"

enum {
    PREFIX_SIZE = 5, /* A byte that says whether a message is compressed, and four for its size. */
    ORIGIN_SIZE = 16 + 1 + 8,

    /* Smaller frames, such as one token's, are not counted as sent, which saves a search. */
    LEAST_COUNTED_FRAME = 1024,
};

typedef struct InboundStream {
    uint32_t id;
    size_t prefix_read;
    uint32_t message_size;
    size_t message_left;
    double last_arrival;
    uint64_t sent_bytes;
    Watcher watcher;
    LIST_ENTRY(InboundStream) link;
} InboundStream;

Origin origin_of(Text value)
{
    char text[ORIGIN_SIZE + 1] = "";
    char *rest = NULL;

    if (value.size != ORIGIN_SIZE) {
        return (Origin){0};
    }

    memcpy(text, value.data, value.size);
    uint64_t connection_id = strtoull(text, &rest, 16);
    return (Origin){connection_id, (uint32_t)strtoul(rest, NULL, 16)};
}

/*
 * Writes a frame that ends a call's headers with its origin. In HPACK (RFC 7541, section 6.2.2), a
 * zero and two strings with their lengths make a header that leaves the connection's table as it
 * is.
 */
static Status write_origin(Origin origin, Buffer *output)
{
    char field[64];
    size_t size = (size_t)snprintf(field, sizeof field, "%c%c%s%c%016" PRIx64 " %08" PRIx32, 0,
                                   (int)strlen(ORIGIN_HEADER), ORIGIN_HEADER, ORIGIN_SIZE,
                                   origin.connection_id, origin.stream_id);

    TRY(frame_write_header(
        (FrameHeader){size, FRAME_CONTINUATION, FLAG_END_HEADERS, origin.stream_id}, output));
    return buffer_append(output, field, size);
}

void inflow_init(Inflow *inflow)
{
    *inflow = (Inflow){
        .connection_id = system_random() | 1,
        .from_client = frame_reader_for_client(),
        .mutex = PTHREAD_MUTEX_INITIALIZER,
    };
}

void inflow_destroy(Inflow *inflow)
{
    for (InboundStream *stream = LIST_FIRST(&inflow->streams), *next = NULL; stream != NULL;
         stream = next) {
        next = LIST_NEXT(stream, link);
        free(stream);
    }
    pthread_mutex_destroy(&inflow->mutex);
}

static InboundStream *find_stream(const Inflow *inflow, uint32_t id)
{
    InboundStream *stream = LIST_FIRST(&inflow->streams);

    while (stream != NULL && stream->id != id) {
        stream = LIST_NEXT(stream, link);
    }
    return stream;
}

static Status open_stream(Inflow *inflow, uint32_t id)
{
    InboundStream *stream = calloc(1, sizeof *stream);
    if (stream == NULL) {
        return out_of_memory("a call");
    }

    stream->id = id;
    inflow->last_stream_id = id;
    inflow->owes_origin = true;

    pthread_mutex_lock(&inflow->mutex);
    LIST_INSERT_HEAD(&inflow->streams, stream, link);
    pthread_mutex_unlock(&inflow->mutex);
    return success();
}

static void close_stream(Inflow *inflow, uint32_t id)
{
    pthread_mutex_lock(&inflow->mutex);
    InboundStream *stream = find_stream(inflow, id);
    if (stream != NULL) {
        LIST_REMOVE(stream, link);
        free(stream);
    }
    pthread_mutex_unlock(&inflow->mutex);
}

static void announce(const InboundStream *stream)
{
    if (stream->message_left > 0 && stream->watcher.announce != NULL) {
        stream->watcher.announce(stream->watcher.context, stream->message_size);
    }
}

static void read_messages(InboundStream *stream, Text data)
{
    while (data.size > 0) {
        size_t skipped = smaller(stream->message_left, data.size);

        if (skipped > 0) {
            stream->message_left -= skipped;
            data = text_after(data, skipped);
            continue;
        }

        /* The four bytes of the size push out whatever came before them. */
        stream->message_size = stream->message_size << 8 | (uint8_t)data.data[0];
        data = text_after(data, 1);
        if (++stream->prefix_read == PREFIX_SIZE) {
            stream->prefix_read = 0;
            stream->message_left = stream->message_size;
            announce(stream);
        }
    }
}

static void read_data(Inflow *inflow, uint32_t id, Text data)
{
    pthread_mutex_lock(&inflow->mutex);
    InboundStream *stream = find_stream(inflow, id);
    if (stream != NULL) {
        stream->last_arrival = system_seconds();
        read_messages(stream, data);
    }
    pthread_mutex_unlock(&inflow->mutex);
}

/* Nothing is validated here: gRPC ends a call or connection whose frames are invalid or padded. */
static Status pass_piece(Inflow *inflow, const FramePiece *piece, Buffer *output)
{
    FrameHeader frame = inflow->from_client.frame;

    /* A client's streams have odd numbers. gRPC ignores the others, and would never close them. */
    if (frame.type == FRAME_HEADERS && frame.stream_id > inflow->last_stream_id &&
        frame.stream_id % 2 == 1) {
        TRY(open_stream(inflow, frame.stream_id));
    }
    if (frame.type == FRAME_DATA) {
        read_data(inflow, frame.stream_id, piece->payload);
    }
    if (piece->is_last && frame.type == FRAME_RST_STREAM) {
        close_stream(inflow, frame.stream_id);
    }

    bool adds_origin = inflow->owes_origin && (frame.flags & FLAG_END_HEADERS) != 0;
    if (adds_origin) {
        frame.flags &= (uint8_t)~FLAG_END_HEADERS;
    }
    if (piece->is_first) {
        TRY(frame_write_header(frame, output));
    }
    TRY(buffer_append(output, piece->payload.data, piece->payload.size));

    if (!adds_origin || !piece->is_last) {
        return success();
    }
    inflow->owes_origin = false;
    return write_origin((Origin){inflow->connection_id, frame.stream_id}, output);
}

Status inflow_read_client(Inflow *inflow, Text input, Buffer *output)
{
    for (FramePiece piece; frame_read(&inflow->from_client, &input, &piece);) {
        TRY(pass_piece(inflow, &piece, output));
    }
    return success();
}

static void count_sent(Inflow *inflow, uint32_t id, size_t size)
{
    pthread_mutex_lock(&inflow->mutex);
    InboundStream *stream = find_stream(inflow, id);
    if (stream != NULL) {
        stream->sent_bytes += size;
    }
    pthread_mutex_unlock(&inflow->mutex);
}

void inflow_read_server(Inflow *inflow, Text input)
{
    for (FramePiece piece; frame_read(&inflow->from_server, &input, &piece);) {
        FrameHeader frame = inflow->from_server.frame;
        bool has_status = frame.type == FRAME_HEADERS && (frame.flags & FLAG_END_STREAM) != 0;

        if (frame.type == FRAME_RST_STREAM || has_status) {
            close_stream(inflow, frame.stream_id);
        } else if (frame.type == FRAME_DATA && frame.size >= LEAST_COUNTED_FRAME) {
            count_sent(inflow, frame.stream_id, piece.payload.size);
        }
    }
}

void inflow_watch(Inflow *inflow, uint32_t stream_id, Watcher watcher)
{
    pthread_mutex_lock(&inflow->mutex);
    InboundStream *stream = find_stream(inflow, stream_id);
    if (stream != NULL) {
        stream->watcher = watcher;
        announce(stream);
    }
    pthread_mutex_unlock(&inflow->mutex);
}

double inflow_silence(Inflow *inflow, uint32_t stream_id)
{
    pthread_mutex_lock(&inflow->mutex);
    const InboundStream *stream = find_stream(inflow, stream_id);
    double silence =
        stream != NULL && stream->message_left > 0 ? system_seconds() - stream->last_arrival : 0;
    pthread_mutex_unlock(&inflow->mutex);

    return silence;
}

uint64_t inflow_sent_bytes(Inflow *inflow, uint32_t stream_id)
{
    pthread_mutex_lock(&inflow->mutex);
    const InboundStream *stream = find_stream(inflow, stream_id);
    uint64_t size = stream != NULL ? stream->sent_bytes : 0;
    pthread_mutex_unlock(&inflow->mutex);

    return size;
}
