/* Tests streaming a file, with io_uring if TEST_READER says so and otherwise with pread. */
#include <liburing.h>
#include <stdlib.h>
#include <unistd.h>

#include "loader/files/reader.h"
#include "tests/harness/suite.h"

#define FILE_SIZE (5 * MEBIBYTE + 123)

typedef struct {
    char *contents;
    int writer;
    File file;
    Reader *reader;

    Buffer received;
    size_t accepted_size; /* The handler fails after this many bytes. */
} Fixture;

static bool wants_io_uring;
static size_t pread_calls;

/*
 * The linker routes the reader's pread calls here, so that falling back on them cannot hide a
 * broken ring.
 */
ssize_t __real_pread64(int descriptor, void *data, size_t size, off_t offset);
ssize_t __wrap_pread64(int descriptor, void *data, size_t size, off_t offset);

ssize_t __wrap_pread64(int descriptor, void *data, size_t size, off_t offset)
{
    pread_calls++;
    return __real_pread64(descriptor, data, size, offset);
}

static Fixture open_fixture(void)
{
    char path[] = "/tmp/polylora-reader-XXXXXX";
    Fixture fixture = {test_allocate(FILE_SIZE, 1), mkstemp(path), .accepted_size = SIZE_MAX};

    for (size_t offset = 0; offset < FILE_SIZE; offset++) {
        fixture.contents[offset] = (char)random_below(256);
    }
    ck_assert_int_eq(write(fixture.writer, fixture.contents, FILE_SIZE), FILE_SIZE);

    EXPECT_OK(file_open(path, &fixture.file));
    unlink(path);
    EXPECT_OK(reader_create(wants_io_uring, &fixture.reader));
    ck_assert(reader_uses_io_uring(fixture.reader) == wants_io_uring);
    return fixture;
}

static void close_fixture(Fixture *fixture)
{
    buffer_free(&fixture->received);
    reader_destroy(fixture->reader);
    file_close(&fixture->file);
    close(fixture->writer);
}

static Status receive(void *context, Text piece)
{
    Fixture *fixture = context;

    if (fixture->received.size > fixture->accepted_size) {
        return failure(STATUS_CANCELLED, "enough");
    }
    return buffer_append(&fixture->received, piece.data, piece.size);
}

static Status stream(Fixture *fixture, size_t offset, size_t size, size_t piece_size)
{
    FileRange range = {&fixture->file, offset, size, piece_size};

    fixture->received.size = 0;
    pread_calls = 0;
    TRY(reader_stream(fixture->reader, &range, receive, fixture));
    ck_assert((pread_calls == 0) == wants_io_uring);
    ck_assert(
        text_equals(text_of_buffer(&fixture->received), (Text){fixture->contents + offset, size}));
    return success();
}

START_TEST(pieces_arrive_whole_and_in_order)
{
    Fixture fixture = open_fixture();

    EXPECT_OK(stream(&fixture, 0, FILE_SIZE, READER_PIECE_LIMIT));
    EXPECT_OK(stream(&fixture, 77, FILE_SIZE - 77, 100003));
    EXPECT_OK(stream(&fixture, 5, 1, 4096));
    EXPECT_OK(file_check_unchanged(&fixture.file));
    close_fixture(&fixture);
}
END_TEST

START_TEST(a_failed_stream_leaves_the_reader_usable)
{
    Fixture fixture = open_fixture();

    fixture.accepted_size = 10000;
    EXPECT_FAILURE(stream(&fixture, 0, FILE_SIZE, 4096), STATUS_CANCELLED, "enough");

    fixture.accepted_size = SIZE_MAX;
    ck_assert_int_eq(ftruncate(fixture.writer, MEBIBYTE + 5), 0);
    EXPECT_FAILURE(stream(&fixture, 0, FILE_SIZE, 65536), STATUS_INVALID_ARGUMENT, "changed");
    EXPECT_FAILURE(file_check_unchanged(&fixture.file), STATUS_INVALID_ARGUMENT, "changed");

    EXPECT_OK(stream(&fixture, 9, MEBIBYTE - 9, 5000));
    close_fixture(&fixture);
}
END_TEST

/*
 * This asks the kernel and not the reader, so that a reader which wrongly gives up fails the test.
 */
static void skip_without_io_uring(void)
{
    struct io_uring ring;

    if (io_uring_queue_init(1, &ring, 0) != 0) {
        skip_all("this kernel or container denies io_uring");
    }
    io_uring_queue_exit(&ring);
}

void add_tests(TCase *tests)
{
    const char *method = getenv("TEST_READER");

    wants_io_uring = method != NULL && strcmp(method, "io_uring") == 0;
    if (wants_io_uring) {
        skip_without_io_uring();
    }
    tcase_add_test(tests, pieces_arrive_whole_and_in_order);
    tcase_add_test(tests, a_failed_stream_leaves_the_reader_usable);
}
