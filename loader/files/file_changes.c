#include "loader/files/file_changes.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <math.h>
#include <signal.h>
#include <string.h>
#include <sys/vfs.h>
#include <time.h>
#include <unistd.h>

#include "common/cancellation.h"
#include "common/log.h"
#include "common/sizes.h"
#include "common/system.h"

/* Older kernel headers lack these two. */
#define SMB_MAGIC 0xFF534D42
#define SMB2_MAGIC 0xFE534D42

#define QUIET_SECONDS 1.0
#define POLL_SECONDS 0.01

/* After this long, a hole is more likely from a file system that compresses than from a copy. */
#define STALLED_SECONDS 60.0

bool has_blank_space(Text bytes)
{
    static const char zeros[128];

    return bytes.size > 0 && memmem(bytes.data, bytes.size, zeros, sizeof zeros) != NULL;
}

/* The age of a change. It is not negative, though a file server's clock may be ahead of ours. */
static double seconds_since(double change_time)
{
    struct timespec now;

    clock_gettime(CLOCK_REALTIME, &now);
    return fmax((double)now.tv_sec + (double)now.tv_nsec / 1e9 - change_time, 0);
}

/*
 * Linux denies a read lease on a file that is open for writing. False where it will not say: for
 * another user's file, and on NFS and SMB, which deny leases for reasons of their own.
 */
static bool is_open_for_writing(const File *file)
{
    struct statfs system;

    if (fstatfs(file->descriptor, &system) != 0 || system.f_type == NFS_SUPER_MAGIC ||
        system.f_type == SMB_MAGIC || system.f_type == SMB2_MAGIC) {
        return false;
    }

    /* A writer that comes during the lease raises a signal. SIGIO would end the process. */
    if (fcntl(file->descriptor, F_SETSIG, SIGURG) != 0) {
        return false;
    }
    if (fcntl(file->descriptor, F_SETLEASE, F_RDLCK) != 0) {
        return errno == EAGAIN;
    }
    fcntl(file->descriptor, F_SETLEASE, F_UNLCK);
    return false;
}

static bool has_hole(const File *file)
{
    off_t hole = lseek(file->descriptor, 0, SEEK_HOLE);

    return hole >= 0 && (size_t)hole < file->size;
}

static Status watch(const File *file, double seconds)
{
    for (double end = system_seconds() + seconds; system_seconds() < end;) {
        system_sleep(POLL_SECONDS);
        TRY(cancellation_check());
        TRY(file_check_unchanged(file));
    }
    return success();
}

Status file_check_complete(const File *file, bool is_partly_blank)
{
    struct timespec change = file->when_opened.st_ctim;
    double age = seconds_since((double)change.tv_sec + (double)change.tv_nsec / 1e9);
    bool has_writer = (is_partly_blank || age < QUIET_SECONDS) && is_open_for_writing(file);
    bool is_sparse = is_partly_blank && has_hole(file);

    TRY(file_check_unchanged(file));
    if ((is_partly_blank && has_writer) || (is_sparse && age < STALLED_SECONDS)) {
        return status_within(file->path,
                             failure(STATUS_INVALID_ARGUMENT,
                                     "the file is still being written; load it again once it is "
                                     "complete, or copy it under another name and then rename it"));
    }
    if (is_sparse) {
        log_warning("%s has holes, which read as zeros; if its copy was cut short, copy it again",
                    file->path);
    }
    return is_partly_blank || has_writer ? watch(file, QUIET_SECONDS - age) : success();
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
    return fmax(QUIET_SECONDS - seconds_since(stamp->change_time), 0);
}

Status stamp_check(Stamp before, Stamp after)
{
    if (before.value != after.value) {
        return failure(STATUS_INVALID_ARGUMENT, "its files changed while they were being read; "
                                                "load it again once they are complete");
    }
    return success();
}
