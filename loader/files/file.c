#include "loader/files/file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/cancellation.h"
#include "common/sizes.h"
#include "common/utf8.h"

#define OPEN_FLAGS (O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY)
#define LARGEST_READ (8 * MEBIBYTE) /* Cancellation is checked between reads. */

Status path_join(const char *folder, const char *name, Path *path)
{
    const char *separator = folder[0] == '\0' || ends_with(folder, "/") ? "" : "/";

    if (snprintf(path->text, sizeof path->text, "%s%s%s", folder, separator, name) >= PATH_MAX) {
        return status_from_errno(ENAMETOOLONG, path->text);
    }
    return success();
}

bool is_folder(const char *path)
{
    struct stat facts;

    return stat(path, &facts) == 0 && S_ISDIR(facts.st_mode);
}

bool folder_has(const char *folder, const char *name)
{
    Path path;
    struct stat facts;

    return !failed(path_join(folder, name, &path)) && lstat(path.text, &facts) == 0;
}

Status folder_check_access(const char *folder)
{
    return access(folder, X_OK) != 0 && errno == EACCES ? status_from_errno(EACCES, folder)
                                                        : success();
}

static Status changed(const File *file)
{
    return status_within(file->path, failure(STATUS_INVALID_ARGUMENT,
                                             "the file changed while it was being read; "
                                             "load it again once it is complete"));
}

static Status refuse_lfs_pointer(const File *file)
{
    static const char signature[] = "version https://git-lfs";
    char start[sizeof signature] = {0};

    TRY(file_read(file, 0, smaller(file->size, sizeof start - 1), start));
    if (strcmp(start, signature) == 0) {
        return status_within(file->path, failure(STATUS_INVALID_ARGUMENT,
                                                 "this is a Git LFS pointer, not the file itself; "
                                                 "run 'git lfs pull' in its repository"));
    }
    return success();
}

static Status examine(File *file)
{
    struct stat facts;

    if (fstat(file->descriptor, &facts) != 0) {
        return status_from_errno(errno, file->path);
    }
    if (!S_ISREG(facts.st_mode)) {
        return status_within(file->path, failure(STATUS_INVALID_ARGUMENT, "not a regular file"));
    }

    file->size = (size_t)facts.st_size;
    file->when_opened = facts;
    fcntl(file->descriptor, F_SETFL, 0); /* io_uring would answer EAGAIN under O_NONBLOCK. */
    return refuse_lfs_pointer(file);
}

/* safetensors writes its files with mode 0600, which no other user can read. */
static Status cannot_open(int error, const char *path)
{
    Status status = status_from_errno(error, path);
    struct stat facts;

    if (error != EACCES || stat(path, &facts) != 0) {
        return status;
    }
    return reworded(status,
                    "%s: the worker is user %u, and the file is user %u's with mode %04o; make it "
                    "readable, as with 'chmod a+r'",
                    status.message, geteuid(), facts.st_uid, facts.st_mode & 07777);
}

/* Makes a File that owns the descriptor. A failure closes it. */
static Status adopt(int descriptor, const char *path, File *file)
{
    *file = (File){.descriptor = descriptor};
    file->path = strdup(path);
    if (file->path == NULL) {
        close(file->descriptor);
        return out_of_memory("a path");
    }

    Status status = examine(file);
    if (failed(status)) {
        file_close(file);
    }
    return status;
}

Status file_open(const char *path, File *file)
{
    int descriptor = open(path, OPEN_FLAGS);
    int error = errno;

    *file = (File){0};
    if (descriptor >= 0) {
        return adopt(descriptor, path, file);
    }
    if (error == ENOENT && folder_has("", path)) {
        return status_within(path, failure(STATUS_NOT_FOUND,
                                           "this is a link to a file that is not there; copy, "
                                           "mount or download what it points to as well"));
    }
    return cannot_open(error, path);
}

Status file_open_real(const char *real_path, File *file)
{
    Path parts;
    char *rest = NULL;

    *file = (File){0};
    TRY(path_join("", real_path, &parts));

    /* O_NOFOLLOW holds for a path's last part only, so each part is opened on its own. */
    int descriptor = open("/", O_PATH | O_CLOEXEC);
    int error = errno;

    for (const char *part = strtok_r(parts.text, "/", &rest); part != NULL && descriptor >= 0;) {
        const char *next = strtok_r(NULL, "/", &rest);
        int folder = descriptor;
        int flags = next != NULL ? O_PATH | O_CLOEXEC | O_DIRECTORY : OPEN_FLAGS;

        descriptor = openat(folder, part, flags | O_NOFOLLOW);
        error = errno;
        close(folder);
        part = next;
    }
    return descriptor >= 0 ? adopt(descriptor, real_path, file) : cannot_open(error, real_path);
}

void file_close(File *file)
{
    if (file->path != NULL) {
        close(file->descriptor);
        free(file->path);
        file->path = NULL;
    }
}

Status file_read(const File *file, size_t offset, size_t size, void *destination)
{
    for (size_t done = 0; done < size;) {
        TRY(cancellation_check());

        ssize_t count = pread(file->descriptor, (char *)destination + done,
                              smaller(size - done, LARGEST_READ), (off_t)(offset + done));
        if (count > 0) {
            done += (size_t)count;
        } else if (count == 0) {
            return changed(file);
        } else if (errno != EINTR) {
            return status_from_errno(errno, file->path);
        }
    }
    return success();
}

static bool times_differ(struct timespec first, struct timespec second)
{
    return first.tv_sec != second.tv_sec || first.tv_nsec != second.tv_nsec;
}

Status file_check_unchanged(const File *file)
{
    const struct stat *before = &file->when_opened;
    struct stat now;

    if (fstat(file->descriptor, &now) != 0) {
        return status_from_errno(errno, file->path);
    }

    /*
     * A writer can put the modification time back, as `cp -p` does, but not the change time. That
     * one also moves when the file gains or loses a name, which leaves its contents alone.
     */
    if (now.st_size != before->st_size || times_differ(now.st_mtim, before->st_mtim) ||
        (times_differ(now.st_ctim, before->st_ctim) && now.st_nlink == before->st_nlink)) {
        return changed(file);
    }
    return success();
}

static Status read_contents(const File *file, size_t limit, Buffer *contents)
{
    if (file->size > limit) {
        return status_within(file->path,
                             failure(STATUS_INVALID_ARGUMENT,
                                     "%zu bytes is over the limit of %zu MiB for such a file",
                                     file->size, limit / MEBIBYTE));
    }

    TRY(buffer_reserve(contents, file->size));
    TRY(file_read(file, 0, file->size, contents->data));
    contents->size = file->size;
    contents->data[file->size] = '\0';
    return file_check_unchanged(file);
}

Status file_read_whole(const File *file, size_t limit, Buffer *contents)
{
    Status status = read_contents(file, limit, contents);

    if (failed(status)) {
        buffer_free(contents);
    }
    return status;
}

Status file_read_text(const File *file, size_t limit, Buffer *contents)
{
    TRY(file_read_whole(file, limit, contents));

    Text text = text_of_buffer(contents);
    Status status = skip_byte_order_mark(&text);
    if (failed(status)) {
        buffer_free(contents);
    } else if (text.size < contents->size) {
        buffer_remove_front(contents, contents->size - text.size);
    }
    return status_within(file->path, status);
}

Status status_without_path(const char *name, Status status)
{
    const char *reason = strstr(status.message, ": ");

    return reason != NULL ? reworded(status, "%s%s", name, reason) : status;
}

Status file_read_all(const char *path, size_t limit, Buffer *contents)
{
    File file;
    TRY(file_open(path, &file));

    Status status = file_read_text(&file, limit, contents);
    file_close(&file);
    return status;
}
