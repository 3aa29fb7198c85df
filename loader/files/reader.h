/*
 * Streams a range of a file in pieces. With io_uring, the next pieces are read while the caller
 * works on this one. Where io_uring is denied, as in most containers, it uses pread.
 */
#pragma once

#include <pthread.h>

#include "common/sizes.h"
#include "loader/files/file.h"

#define READER_PIECE_LIMIT (2 * MEBIBYTE)

typedef struct Reader Reader;

typedef struct {
    const File *file;
    size_t offset;
    size_t size;
    size_t piece_size; /* At most READER_PIECE_LIMIT. The last piece may be shorter. */
} FileRange;

typedef Status (*PieceHandler)(void *context, Text piece);

Status reader_create(bool try_io_uring, Reader **reader);
void reader_destroy(Reader *reader);

bool reader_uses_io_uring(const Reader *reader);

Status reader_stream(Reader *reader, const FileRange *range, PieceHandler handler, void *context);

/* Readers that threads share. There are as many as have been in use at once. */
typedef struct {
    pthread_mutex_t mutex;
    Reader *idle; /* The first of a list. */
} Readers;

/* Destroy the readers whether or not this succeeds. Zeroed ones can be too. */
Status readers_create(Readers *readers);
void readers_destroy(Readers *readers);

/* Call this only while no reader is in use. */
bool readers_use_io_uring(const Readers *readers);

/* Works like reader_stream, with an idle reader or a new one. Any thread may call it. */
Status readers_stream(Readers *readers, const FileRange *range, PieceHandler handler,
                      void *context);
