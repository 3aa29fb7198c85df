#include "loader/files/adapter_roots.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "loader/files/hub.h"

Status adapter_roots_add(AdapterRoots *roots, const char *folder)
{
    Path working = {0};
    Path absolute;

    if (!is_folder(folder)) {
        return status_within(folder, failure(STATUS_NOT_FOUND, "no such folder"));
    }
    if (folder[0] != '/' && getcwd(working.text, sizeof working.text) == NULL) {
        return status_from_errno(errno, folder);
    }
    TRY(path_join(working.text, folder, &absolute));

    char **folders = reallocarray(roots->folders, roots->count + 1, sizeof *folders);
    if (folders == NULL) {
        return out_of_memory("the adapter folders");
    }
    roots->folders = folders;

    folders[roots->count] = strdup(absolute.text);
    if (folders[roots->count] == NULL) {
        return out_of_memory("the adapter folders");
    }
    roots->count++;
    return success();
}

void adapter_roots_free(AdapterRoots *roots)
{
    for (size_t index = 0; index < roots->count; index++) {
        free(roots->folders[index]);
    }
    free(roots->folders);
    *roots = (AdapterRoots){0};
}

Status adapter_roots_check(const AdapterRoots *roots)
{
    for (size_t index = 0; index < roots->count; index++) {
        if (access(roots->folders[index], X_OK) != 0) {
            return status_from_errno(errno, roots->folders[index]);
        }
    }
    return success();
}

static bool is_below(const char *path, const char *folder)
{
    size_t length = strlen(folder) - ends_with(folder, "/");

    return strncmp(path, folder, length) == 0 && (path[length] == '/' || path[length] == '\0');
}

/* Returns the longest root that is a prefix of the path as written, or "" if there is none. */
static const char *root_of(const AdapterRoots *roots, const char *path)
{
    const char *root = "";

    for (size_t index = 0; roots != NULL && index < roots->count; index++) {
        if (is_below(path, roots->folders[index]) && strlen(roots->folders[index]) > strlen(root)) {
            root = roots->folders[index];
        }
    }
    return root;
}

static const char *last_part(const char *path)
{
    const char *slash = strrchr(path, '/');

    return slash != NULL ? slash + 1 : path;
}

Status adapter_roots_pin(const AdapterRoots *roots, const char *file, PinnedFolder *folder)
{
    Path written;
    Path real;

    *folder = (PinnedFolder){roots};
    TRY(path_join("", file, &written));
    written.text[last_part(file) - file] = '\0';

    const char *root = root_of(roots, written.text);
    const char *rest = written.text;
    if (root[0] != '\0') {
        if (realpath(root, folder->root.text) == NULL) {
            return status_from_errno(errno, root);
        }
        rest += strlen(root);
    }

    TRY(path_join(folder->root.text, rest, &folder->path));
    if (realpath(folder->path.text, real.text) != NULL) {
        folder->path = real;
    }
    return success();
}

static bool is_inside(const PinnedFolder *folder, const char *real_path)
{
    Path root;

    if (folder->root.text[0] != '\0' && is_below(real_path, folder->root.text)) {
        return true;
    }
    for (size_t index = 0; index < folder->roots->count; index++) {
        if (realpath(folder->roots->folders[index], root.text) != NULL &&
            is_below(real_path, root.text)) {
            return true;
        }
    }
    return false;
}

/* The real path of the nearest ancestor of an absolute path that exists. */
static Path real_ancestor(Path path)
{
    Path real;

    for (char *slash = strrchr(path.text, '/'); slash != NULL; slash = strrchr(path.text, '/')) {
        *slash = '\0';
        if (realpath(path.text, real.text) != NULL) {
            return real;
        }
    }
    return (Path){"/"};
}

static Status denied(const AdapterRoots *roots, const char *path)
{
    return status_within(path,
                         failure(STATUS_PERMISSION_DENIED, "%s",
                                 roots->count == 0 ? "the worker has no --adapter-dir to load from"
                                                   : "this leads outside every --adapter-dir"));
}

/* Follows the file's own links, and gives the path to open. */
static Status resolve(const PinnedFolder *folder, const char *name, const char *path,
                      Path *resolved)
{
    Path pinned;
    TRY(path_join(folder->path.text, name, &pinned));

    int error = realpath(pinned.text, resolved->text) == NULL ? errno : 0;
    if (error == 0 && is_inside(folder, resolved->text)) {
        return success();
    }

    Path ancestor = real_ancestor(pinned);
    if (!is_inside(folder, ancestor.text)) {
        return denied(folder->roots, path);
    }
    if (error == 0 && hub_is_own_blob(ancestor.text, pinned.text, resolved->text)) {
        return success();
    }

    /* A link may point anywhere, and the answer must not tell whether anything exists there. */
    char target[1];
    if (readlink(pinned.text, target, sizeof target) >= 0) {
        return status_within(path, failure(STATUS_PERMISSION_DENIED,
                                           "this link is broken, or leads outside every "
                                           "--adapter-dir"));
    }
    return error != 0 ? status_from_errno(error, path) : denied(folder->roots, path);
}

/* `name` is relative to the folder, and `path` is what a failure calls the file. */
static Status open_within(const PinnedFolder *folder, const char *name, const char *path,
                          File *file)
{
    Path resolved;

    if (folder->roots == NULL) {
        TRY(path_join(folder->path.text, name, &resolved));
        return file_open(resolved.text, file);
    }
    TRY(resolve(folder, name, path, &resolved));
    return file_open_real(resolved.text, file);
}

static Status read_within(const PinnedFolder *folder, const char *name, const char *path,
                          size_t limit, Buffer *contents)
{
    File file;
    TRY(open_within(folder, name, path, &file));

    Status status = file_read_text(&file, limit, contents);
    file_close(&file);
    return status;
}

Status adapter_roots_open(const PinnedFolder *folder, const char *path, File *file)
{
    return open_within(folder, last_part(path), path, file);
}

Status adapter_roots_read(const PinnedFolder *folder, const char *path, size_t limit,
                          Buffer *contents)
{
    return read_within(folder, last_part(path), path, limit, contents);
}

Status adapter_roots_read_below(const PinnedFolder *folder, const char *name, size_t limit,
                                Buffer *contents)
{
    Path path;

    TRY(path_join(folder->path.text, name, &path));
    return read_within(folder, name, path.text, limit, contents);
}

Status adapter_roots_find(const AdapterRoots *roots, const char *path, Path *found)
{
    Status status = denied(roots, path);
    PinnedFolder folder;
    Path resolved;

    for (size_t index = 0; index < roots->count; index++) {
        TRY(path_join(path[0] == '/' ? "" : roots->folders[index], path, found));

        status = adapter_roots_pin(roots, found->text, &folder);
        if (!failed(status)) {
            status = resolve(&folder, last_part(found->text), found->text, &resolved);
        }
        if (status.code != STATUS_NOT_FOUND) {
            break;
        }
    }
    return status;
}
