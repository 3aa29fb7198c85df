#include "worker/serving/catalogue/discovery.h"

#include <dirent.h>
#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/json/json.h"
#include "common/log.h"
#include "common/utf8.h"
#include "scheduler/adapter_registry.h"

#define CONFIG_FILE "adapter_config.json"
#define WEIGHTS_FILE "adapter_model.safetensors"
#define WEIGHTS_SUFFIX ".safetensors"

/* Only one spelling of a path is a name, so that no other gets around an unload. */
static bool is_plain_relative_path(const char *path)
{
    for (;; path++) {
        size_t size = strcspn(path, "/");
        if (size <= 2 && strspn(path, ".") == size) {
            return false;
        }

        path += size;
        if (*path == '\0') {
            return true;
        }
    }
}

/* As adapter_roots_find, whose failures name the worker's paths. */
static Status find(const AdapterRoots *roots, const char *name, Path *path)
{
    path->text[0] = '\0';
    return roots->count > 0 && is_plain_relative_path(name) ? adapter_roots_find(roots, name, path)
                                                            : adapter_name_unknown(name);
}

Status discovery_find(const AdapterRoots *roots, const char *name, Path *path)
{
    Status found = find(roots, name, path);
    if (!failed(found)) {
        return found;
    }

    bool is_unreadable =
        found.code == STATUS_INTERNAL || (access(path->text, F_OK) != 0 && errno == EACCES);

    /* A root that is gone may be the one that has the name. */
    Status fault = is_unreadable ? found : adapter_roots_check(roots);

    if (failed(fault)) {
        log_warning("cannot look for adapter '%s': %s", name, fault.message);
        return failure(STATUS_UNAVAILABLE,
                       "this worker cannot read its adapter folders to look for '%.512s'", name);
    }
    return found.code == STATUS_PERMISSION_DENIED
               ? failure(found.code, "'%.512s' leads outside every --adapter-dir", name)
               : adapter_name_unknown(name);
}

bool discovery_resembles_adapter(const char *path)
{
    if (!is_folder(path)) {
        return ends_with(path, WEIGHTS_SUFFIX);
    }
    return folder_has(path, CONFIG_FILE) || folder_has(path, WEIGHTS_FILE) ||
           access(path, X_OK) != 0;
}

/* Whether the file is there, and is no link that is broken or leads outside the roots. */
static bool has_file(const AdapterRoots *roots, const char *folder, const char *name)
{
    struct stat facts;
    Path path;
    Path found;

    if (failed(path_join(folder, name, &path)) || lstat(path.text, &facts) != 0) {
        return false;
    }
    return S_ISLNK(facts.st_mode) ? !failed(adapter_roots_find(roots, path.text, &found))
                                  : S_ISREG(facts.st_mode);
}

static bool is_adapter(const AdapterRoots *roots, const char *path)
{
    return is_folder(path)
               ? has_file(roots, path, CONFIG_FILE) && has_file(roots, path, WEIGHTS_FILE)
               : ends_with(path, WEIGHTS_SUFFIX);
}

static bool can_be_asked_for(const char *name)
{
    return !failed(adapter_name_check(name)) &&
           utf8_valid_prefix(name, strlen(name)) == strlen(name);
}

bool discovery_has_adapter(const AdapterRoots *roots, const char *name)
{
    Path path;

    return can_be_asked_for(name) && !failed(find(roots, name, &path)) &&
           is_adapter(roots, path.text);
}

/* Breadth first, so that a deep pile of checkpoints cannot use up the limits before the rest. */
typedef struct {
    const AdapterRoots *roots;
    NameUser use;
    void *context;

    json_t *next_folders; /* The names of the next depth, as the keys of an object. */
    size_t name_count;
    size_t entry_count;
} Search;

static bool is_at_limit(const Search *search)
{
    return search->name_count == MAX_DISCOVERED_NAMES ||
           search->entry_count == MAX_DISCOVERY_ENTRIES;
}

/* Whether a link in `folder` leads back to that folder, or to one above it. */
static bool leads_back(const char *link, const char *folder)
{
    Path target;
    Path real;

    if (realpath(link, target.text) == NULL || realpath(folder, real.text) == NULL) {
        return true;
    }
    size_t size = strlen(target.text);
    return starts_with(real.text, target.text) &&
           (real.text[size] == '/' || real.text[size] == '\0');
}

static Status visit(Search *search, const char *folder, const char *name, bool may_be_link)
{
    Path path;

    if (!can_be_asked_for(name) || failed(find(search->roots, name, &path))) {
        return success();
    }
    if (is_adapter(search->roots, path.text)) {
        search->name_count++;
        TRY(search->use(search->context, name));
    }
    if (!is_folder(path.text) || (may_be_link && leads_back(path.text, folder))) {
        return success();
    }
    return json_object_set_new(search->next_folders, name, json_null()) == 0
               ? success()
               : out_of_memory("the list of adapters");
}

/* `prefix` is the folder's name below the root. One that cannot be read has nothing to serve. */
static Status search_folder(Search *search, const char *root, const char *prefix)
{
    Status status = success();
    Path folder;
    Path name;

    DIR *listing = failed(path_join(root, prefix, &folder)) ? NULL : opendir(folder.text);
    if (listing == NULL) {
        return success();
    }
    bool owns_its_files =
        folder_has(folder.text, CONFIG_FILE) || folder_has(folder.text, "config.json");

    for (const struct dirent *entry;
         !failed(status) && !is_at_limit(search) && (entry = readdir(listing)) != NULL;) {
        bool is_skipped = ends_with(entry->d_name, WEIGHTS_SUFFIX)
                              ? owns_its_files || strcmp(entry->d_name, WEIGHTS_FILE) == 0
                              : entry->d_type == DT_REG;

        search->entry_count++;
        if (!is_skipped && entry->d_name[0] != '.' &&
            !failed(path_join(prefix, entry->d_name, &name))) {
            status = visit(search, folder.text, name.text, entry->d_type != DT_DIR);
        }
    }
    closedir(listing);
    return status;
}

/* Each of `folders` is searched in every root, which may each have a part of it. */
static Status search_depth(Search *search, json_t *folders)
{
    if (folders == NULL) {
        return out_of_memory("the list of adapters");
    }

    for (void *at = json_object_iter(folders); at != NULL && !is_at_limit(search);
         at = json_object_iter_next(folders, at)) {
        for (size_t root = 0; root < search->roots->count; root++) {
            TRY(search_folder(search, search->roots->folders[root], json_object_iter_key(at)));
        }
    }
    return success();
}

Status discovery_list(const AdapterRoots *roots, NameUser use, void *context)
{
    static atomic_flag has_warned = ATOMIC_FLAG_INIT;
    Search search = {roots, use, context, json_pack("{sn}", "")};
    Status status = success();

    for (size_t depth = 1; depth <= MAX_DISCOVERY_DEPTH && !failed(status); depth++) {
        json_t *folders = search.next_folders;

        search.next_folders = json_object();
        status = search_depth(&search, folders);
        json_decref(folders);
    }
    json_decref(search.next_folders);

    if (is_at_limit(&search) && !atomic_flag_test_and_set(&has_warned)) {
        log_warning("the list of models may be incomplete: its search of --adapter-dir stops at %d "
                    "adapters, or %d files and folders",
                    MAX_DISCOVERED_NAMES, MAX_DISCOVERY_ENTRIES);
    }
    return status;
}
