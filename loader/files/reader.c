#include "loader/files/reader.h"

#include <errno.h>
#include <liburing.h>
#include <stdlib.h>

enum {
    SLOT_COUNT = 4
};

typedef struct {
    char data[READER_PIECE_LIMIT];
    size_t filled;
    bool in_flight;
} Slot;

struct Reader {
    struct io_uring ring;
    Reader *next_idle;
    bool has_ring;
    bool ring_works;
    Slot slots[SLOT_COUNT];
};

Status reader_create(bool try_io_uring, Reader **created)
{
    Reader *reader = calloc(1, sizeof *reader);
    if (reader == NULL) {
        return out_of_memory("read buffers");
    }

    reader->has_ring = try_io_uring && io_uring_queue_init(SLOT_COUNT, &reader->ring, 0) == 0;
    reader->ring_works = reader->has_ring;
    *created = reader;
    return success();
}

void reader_destroy(Reader *reader)
{
    if (reader != NULL && reader->has_ring) {
        io_uring_queue_exit(&reader->ring);
    }
    free(reader);
}

bool reader_uses_io_uring(const Reader *reader)
{
    return reader->ring_works;
}

static FileRange piece_of(const FileRange *range, size_t piece)
{
    size_t start = piece * range->piece_size;

    return (FileRange){.file = range->file,
                       .offset = range->offset + start,
                       .size = smaller(range->piece_size, range->size - start)};
}

static void start_read(Reader *reader, Slot *slot, FileRange piece)
{
    slot->filled = 0;
    if (!reader->ring_works) {
        return;
    }

    /* The ring has an entry for each slot, so one is always free. */
    struct io_uring_sqe *request = io_uring_get_sqe(&reader->ring);
    io_uring_prep_read(request, piece.file->descriptor, slot->data, (unsigned)piece.size,
                       piece.offset);
    io_uring_sqe_set_data(request, slot);

    slot->in_flight = io_uring_submit(&reader->ring) == 1;
    reader->ring_works = slot->in_flight;
}

static Status await_read(Reader *reader, const Slot *slot)
{
    while (slot->in_flight) {
        struct io_uring_cqe *completion = NULL;
        int result = io_uring_wait_cqe(&reader->ring, &completion);
        if (result == -EINTR || result == -EAGAIN) {
            continue;
        }
        if (result < 0) {
            return status_from_errno(-result, "waiting for io_uring");
        }

        Slot *done = io_uring_cqe_get_data(completion);
        done->filled = completion->res > 0 ? (size_t)completion->res : 0;
        done->in_flight = false;
        io_uring_cqe_seen(&reader->ring, completion);
    }
    return success();
}

static Status deliver_pieces(Reader *reader, const FileRange *range, PieceHandler handler,
                             void *context)
{
    size_t count = divide_up(range->size, range->piece_size);
    size_t started = 0;

    for (size_t index = 0; index < count; index++) {
        for (; started < smaller(index + SLOT_COUNT, count); started++) {
            start_read(reader, &reader->slots[started % SLOT_COUNT], piece_of(range, started));
        }

        /* pread reads whatever the ring did not, or reports why it cannot. */
        Slot *slot = &reader->slots[index % SLOT_COUNT];
        FileRange piece = piece_of(range, index);
        TRY(await_read(reader, slot));
        TRY(file_read(piece.file, piece.offset + slot->filled, piece.size - slot->filled,
                      slot->data + slot->filled));

        TRY(handler(context, (Text){slot->data, piece.size}));
    }
    return success();
}

Status reader_stream(Reader *reader, const FileRange *range, PieceHandler handler, void *context)
{
    Status status = deliver_pieces(reader, range, handler, context);

    /* After a failure the kernel may still be writing to the slots. */
    for (size_t index = 0; index < SLOT_COUNT; index++) {
        TRY(await_read(reader, &reader->slots[index]));
    }
    return status;
}

Status readers_create(Readers *readers)
{
    *readers = (Readers){PTHREAD_MUTEX_INITIALIZER};
    return reader_create(true, &readers->idle);
}

void readers_destroy(Readers *readers)
{
    while (readers->idle != NULL) {
        Reader *reader = readers->idle;

        readers->idle = reader->next_idle;
        reader_destroy(reader);
    }
}

bool readers_use_io_uring(const Readers *readers)
{
    return reader_uses_io_uring(readers->idle);
}

Status readers_stream(Readers *readers, const FileRange *range, PieceHandler handler, void *context)
{
    pthread_mutex_lock(&readers->mutex);
    Reader *reader = readers->idle;
    readers->idle = reader != NULL ? reader->next_idle : NULL;
    pthread_mutex_unlock(&readers->mutex);

    TRY(reader == NULL ? reader_create(true, &reader) : success());
    Status status = reader_stream(reader, range, handler, context);

    pthread_mutex_lock(&readers->mutex);
    reader->next_idle = readers->idle;
    readers->idle = reader;
    pthread_mutex_unlock(&readers->mutex);
    return status;
}
