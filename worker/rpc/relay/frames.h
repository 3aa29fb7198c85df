/* Finds HTTP/2's frames (RFC 9113, section 4.1) in bytes that arrive in pieces of any size. */
#pragma once

#include "common/buffer.h"

enum {
    FRAME_HEADER_SIZE = 9
};

typedef enum {
    FRAME_DATA = 0,
    FRAME_HEADERS = 1,
    FRAME_RST_STREAM = 3,
    FRAME_CONTINUATION = 9,
    FRAME_PREFACE = 256, /* The bytes that a client sends before its first frame. */
} FrameType;

enum {
    FLAG_END_STREAM = 1,
    FLAG_END_HEADERS = 4,
};

typedef struct {
    size_t size;
    FrameType type;
    uint8_t flags;
    uint32_t stream_id;
} FrameHeader;

/* A zeroed reader expects a frame at once, as a server sends it. */
typedef struct {
    FrameHeader frame; /* The frame that the last piece belongs to. */
    size_t payload_left;
    uint8_t header[FRAME_HEADER_SIZE];
    size_t header_size;
} FrameReader;

typedef struct {
    Text payload;
    bool is_first; /* The frame's header has just been read. */
    bool is_last;
} FramePiece;

FrameReader frame_reader_for_client(void);

/* Takes the next piece from the front of `input`. Returns false once `input` is used up. */
bool frame_read(FrameReader *reader, Text *input, FramePiece *piece);

Status frame_write_header(FrameHeader frame, Buffer *output);
