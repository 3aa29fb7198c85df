#include "worker/rpc/relay/frames.h"

#include <string.h>

#include "common/sizes.h"

#define CLIENT_PREFACE "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"

FrameReader frame_reader_for_client(void)
{
    return (FrameReader){.frame.type = FRAME_PREFACE, .payload_left = strlen(CLIENT_PREFACE)};
}

static Text take_front(Text *input, size_t most)
{
    Text front = {input->data, smaller(most, input->size)};

    *input = text_after(*input, front.size);
    return front;
}

static bool read_header(FrameReader *reader, Text *input)
{
    const uint8_t *bytes = reader->header;
    Text part = take_front(input, FRAME_HEADER_SIZE - reader->header_size);

    memcpy(reader->header + reader->header_size, part.data, part.size);
    reader->header_size += part.size;
    if (reader->header_size < FRAME_HEADER_SIZE) {
        return false;
    }

    reader->frame = (FrameHeader){
        .size = (size_t)(bytes[0] << 16 | bytes[1] << 8 | bytes[2]),
        .type = (FrameType)bytes[3],
        .flags = bytes[4],
        .stream_id =
            (uint32_t)((bytes[5] & 0x7f) << 24 | bytes[6] << 16 | bytes[7] << 8 | bytes[8]),
    };
    reader->payload_left = reader->frame.size;
    reader->header_size = 0;
    return true;
}

bool frame_read(FrameReader *reader, Text *input, FramePiece *piece)
{
    piece->is_first = reader->payload_left == 0;
    if (input->size == 0 || (piece->is_first && !read_header(reader, input))) {
        return false;
    }

    piece->payload = take_front(input, reader->payload_left);
    reader->payload_left -= piece->payload.size;
    piece->is_last = reader->payload_left == 0;
    return true;
}

Status frame_write_header(FrameHeader frame, Buffer *output)
{
    uint8_t bytes[FRAME_HEADER_SIZE] = {
        (uint8_t)(frame.size >> 16),
        (uint8_t)(frame.size >> 8),
        (uint8_t)frame.size,
        (uint8_t)frame.type,
        frame.flags,
        (uint8_t)(frame.stream_id >> 24),
        (uint8_t)(frame.stream_id >> 16),
        (uint8_t)(frame.stream_id >> 8),
        (uint8_t)frame.stream_id,
    };

    return buffer_append(output, bytes, sizeof bytes);
}
