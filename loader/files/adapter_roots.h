/* The folders that a request may load adapters from, and the check that it stays inside them. */
#pragma once

#include "loader/files/file.h"

/* Zeroed, it allows nothing. */
typedef struct {
    char *
        *folders; /* Absolute. Their links are followed on each use, since a deploy may move one. */
    size_t count;
} AdapterRoots;

Status adapter_roots_add(AdapterRoots *roots, const char *folder);
void adapter_roots_free(AdapterRoots *roots);

/* Fails if a root cannot be searched, as when its volume is not mounted. */
Status adapter_roots_check(const AdapterRoots *roots);

/*
 * Finds `path`, which is absolute or relative to one of the roots. One that leads outside them is
 * PERMISSION_DENIED, whether or not anything is there.
 */
Status adapter_roots_find(const AdapterRoots *roots, const char *path, Path *found);

/*
 * The folder of a file, with the links that lead to it followed once and for all. Files that are
 * opened through it come from one release, however a deploy moves those links meanwhile.
 */
typedef struct {
    const AdapterRoots *roots; /* NULL allows any file. */
    Path root;                 /* Where the root that it was reached through led; or empty. */
    Path path;
} PinnedFolder;

Status adapter_roots_pin(const AdapterRoots *roots, const char *file, PinnedFolder *folder);

/*
 * file_open, for the file that was pinned or one beside it. Its links must end inside a root. Those
 * of a Hugging Face cache snapshot may also end in a blob of its own repository.
 */
Status adapter_roots_open(const PinnedFolder *folder, const char *path, File *file);

/* file_read_all, on the same terms. */
Status adapter_roots_read(const PinnedFolder *folder, const char *path, size_t limit,
                          Buffer *contents);

/* The same for a `name` that is relative to the folder, and may lead into a folder within it. */
Status adapter_roots_read_below(const PinnedFolder *folder, const char *name, size_t limit,
                                Buffer *contents);
