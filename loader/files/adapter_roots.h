/* The folders that a request may load adapters from, and the check that it stays inside them. */
#pragma once

#include "loader/files/file.h"

/* The folders of --adapter-dir. A zeroed list allows nothing. */
typedef struct {
    /* The paths are absolute. Their links are followed on each use, since a deploy may move one. */
    char **folders;
    size_t count;
} AdapterRoots;

Status adapter_roots_add(AdapterRoots *roots, const char *folder);
void adapter_roots_free(AdapterRoots *roots);

/* Fails if a root cannot be searched, as when its volume is not mounted. */
Status adapter_roots_check(const AdapterRoots *roots);

/*
 * Finds `path`, which is absolute or relative to one of the roots. A path that leads outside the
 * roots is PERMISSION_DENIED, whether or not anything is there.
 */
Status adapter_roots_find(const AdapterRoots *roots, const char *path, Path *found);

/*
 * A folder whose symbolic links were resolved once, by adapter_roots_pin. Files that are opened
 * through it come from one release, even if a deploy moves those links meanwhile.
 */
typedef struct {
    const AdapterRoots *roots; /* NULL allows any file. */
    Path root; /* The real path of the root that it was reached through, or empty. */
    Path path;
} PinnedFolder;

/* Pins the folder that holds `file`. */
Status adapter_roots_pin(const AdapterRoots *roots, const char *file, PinnedFolder *folder);

/*
 * Opens the file in the pinned folder that is named by the last part of `path`. The file's links
 * must end inside a root or, in a Hugging Face cache snapshot, in a blob of the same repository.
 */
Status adapter_roots_open(const PinnedFolder *folder, const char *path, File *file);

/* Reads a whole text file that is found as for adapter_roots_open. */
Status adapter_roots_read(const PinnedFolder *folder, const char *path, size_t limit,
                          Buffer *contents);

/* Like adapter_roots_read, but `name` is relative to the folder and may include subfolders. */
Status adapter_roots_read_below(const PinnedFolder *folder, const char *name, size_t limit,
                                Buffer *contents);
