/*
 * Files are read, never mapped: a mapped file that someone truncates kills the process. Messages
 * name the file.
 */
#pragma once

#include <limits.h>
#include <sys/stat.h>

#include "common/buffer.h"

typedef struct {
    char text[PATH_MAX];
} Path;

/* An empty `folder` leaves `name` as it is. */
Status path_join(const char *folder, const char *name, Path *path);

bool is_folder(const char *path);

/* Whether the folder has such an entry, even a broken link. */
bool folder_has(const char *folder, const char *name);

/* Fails for a folder that may not be searched, in which every file would seem to be missing. */
Status folder_check_access(const char *folder);

typedef struct {
    char *path; /* NULL while the file is closed. */
    int descriptor;
    size_t size;
    struct stat when_opened;
} File;

/* Opens a regular file. Refuses a Git LFS pointer, and never blocks on a pipe. */
Status file_open(const char *path, File *file);

/* Like file_open, for a result of realpath(). Fails if any part has become a link since. */
Status file_open_real(const char *real_path, File *file);
void file_close(File *file);

/* Reads exactly `size` bytes. */
Status file_read(const File *file, size_t offset, size_t size, void *destination);

/* Fails if the file was written to since it was opened. */
Status file_check_unchanged(const File *file);

/* Reads a whole file of at most `limit` bytes into an empty buffer, which a failure frees. */
Status file_read_whole(const File *file, size_t limit, Buffer *contents);

/* Like file_read_whole, and removes a byte-order mark. */
Status file_read_text(const File *file, size_t limit, Buffer *contents);

/* Opens a file, reads it with file_read_text, and closes it. */
Status file_read_all(const char *path, size_t limit, Buffer *contents);

/* Replaces the path that starts a message with `name`, to hide the worker's paths from clients. */
Status status_without_path(const char *name, Status status);
