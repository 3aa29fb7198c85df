#include "loader/files/file_changes.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <time.h>

#include "common/cancellation.h"
#include "common/sizes.h"
#include "common/system.h"

#define QUIET_SECONDS 1.0
#define POLL_SECONDS 0.01

static double seconds_of(struct timespec time)
{
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

/* The wait is at most QUIET_SECONDS, even if a file server's clock is ahead of ours. */
static double seconds_until_quiet(double change_time)
{
    struct timespec now;

    clock_gettime(CLOCK_REALTIME, &now);
    return fmax(QUIET_SECONDS - fmax(seconds_of(now) - change_time, 0), 0);
}

Status file_wait_until_quiet(const File *file)
{
    /* `cp -p` and rsync set the modification time back only once they have written everything. */
    double last_write =
        fmin(seconds_of(file->when_opened.st_mtim), seconds_of(file->when_opened.st_ctim));
    double end = system_seconds() + seconds_until_quiet(last_write);

    TRY(file_check_unchanged(file));
    while (system_seconds() < end) {
        system_sleep(POLL_SECONDS);
        TRY(cancellation_check());
        TRY(file_check_unchanged(file));
    }
    return success();
}

static void add_to_stamp(Stamp *stamp, const struct statx *facts)
{
    const uint64_t numbers[] = {facts->stx_dev_major,
                                facts->stx_dev_minor,
                                facts->stx_ino,
                                facts->stx_size,
                                (uint64_t)facts->stx_mtime.tv_sec,
                                facts->stx_mtime.tv_nsec};

    for (size_t index = 0; index < COUNT_OF(numbers); index++) {
        stamp->value = (stamp->value ^ numbers[index]) * 0x100000001B3; /* FNV's prime */
    }
    stamp->change_time =
        fmax(stamp->change_time, (double)facts->stx_ctime.tv_sec + facts->stx_ctime.tv_nsec / 1e9);
}

Stamp stamp_files(const char *folder, const char *const *names)
{
    Stamp stamp = {.first_present = SIZE_MAX};

    for (size_t index = 0; names[index] != NULL; index++) {
        struct statx facts;
        Path path;

        if (failed(path_join(folder, names[index], &path))) {
            continue;
        }

        /* Without the flag, a network file system may answer from a cache that is a minute old. */
        if (statx(AT_FDCWD, path.text, AT_STATX_FORCE_SYNC, STATX_BASIC_STATS, &facts) == 0) {
            add_to_stamp(&stamp, &facts);
            stamp.first_present = smaller(stamp.first_present, index);
        } else if (errno != ENOENT && errno != ENOTDIR) {
            stamp.error = errno;
        }
    }
    return stamp;
}

bool stamps_equal(const Stamp *first, const Stamp *second)
{
    return first->value == second->value && first->change_time == second->change_time;
}

double stamp_seconds_to_settle(const Stamp *stamp)
{
    return seconds_until_quiet(stamp->change_time);
}

Status stamp_check(Stamp before, Stamp after)
{
    if (before.value != after.value) {
        return failure(STATUS_INVALID_ARGUMENT, "its files changed while they were being read; "
                                                "load it again once they are complete");
    }
    return success();
}
