#include "worker/download/snapshot.h"

#include <errno.h>
#include <inttypes.h>
#include <libgen.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "common/json/json.h"
#include "common/system.h"
#include "loader/files/hub.h"
#include "loader/files/json_file.h"

#define SNAPSHOTS "snapshots"
#define SURE_ABSENCES ".no_exist"
#define UNSURE_ABSENCES ".not_found"

/* REPOSITORY/AREA/COMMIT/SUBFOLDER/NAME */
static Status entry_of(const HubSnapshot *snapshot, const char *area, const char *name, Path *entry)
{
    const char *parts[] = {area, snapshot->commit.text, snapshot->subfolder.text, name};

    *entry = snapshot->repository;
    for (size_t index = 0; index < COUNT_OF(parts); index++) {
        Path folder = *entry;

        TRY(parts[index][0] != '\0' ? path_join(folder.text, parts[index], entry) : success());
    }
    return success();
}

Status snapshot_locate(const char *name, const char *commit, const char *subfolder,
                       HubSnapshot *snapshot)
{
    TRY(hub_repository(name, &snapshot->repository, &snapshot->locks));
    TRY(path_join(snapshot->repository.text, "blobs", &snapshot->blobs));
    TRY(path_join("", commit, &snapshot->commit));
    TRY(path_join("", subfolder, &snapshot->subfolder));
    return entry_of(snapshot, SNAPSHOTS, "", &snapshot->folder);
}

/* A link to a blob that is gone does not count. */
static bool has_entry(const HubSnapshot *snapshot, const char *area, const char *name)
{
    Path entry;

    return !failed(entry_of(snapshot, area, name, &entry)) && access(entry.text, F_OK) == 0;
}

typedef struct {
    Path name;
    bool is_listed;
} Lookup;

static Status look_up(void *context, json_t *listing)
{
    Lookup *lookup = context;
    const json_t *files = json_field(listing, "files");

    lookup->is_listed = json_object_get(files, lookup->name.text) != NULL;
    return json_number_value(json_field(listing, "format_version")) == 1 &&
                   json_object_size(files) > 0
               ? success()
               : failure(STATUS_UNIMPLEMENTED, "this is no listing that we know");
}

/* Fails if there is no listing of the commit that can be read. */
static Status find_in_listing(const HubSnapshot *snapshot, const char *name, Lookup *lookup)
{
    char entry[NAME_MAX + 1];
    Path path;

    snprintf(entry, sizeof entry, "trees/%.200s.json", snapshot->commit.text);
    TRY(path_join(snapshot->repository.text, entry, &path));
    TRY(path_join(snapshot->subfolder.text, name, &lookup->name));
    return json_use_file(path.text, MAX_CONFIG_SIZE, look_up, lookup);
}

/*
 * Older versions of `hf download` leave no listing. They do fetch .gitattributes, which every
 * repository has and no library asks for by name.
 */
static bool seems_downloaded_whole(const HubSnapshot *snapshot)
{
    HubSnapshot whole = *snapshot;

    whole.subfolder.text[0] = '\0';
    return has_entry(&whole, SNAPSHOTS, ".gitattributes");
}

FileState snapshot_file_state(const HubSnapshot *snapshot, const char *name)
{
    Lookup lookup = {0};

    if (has_entry(snapshot, SNAPSHOTS, name)) {
        return FILE_CACHED;
    }
    if (!failed(find_in_listing(snapshot, name, &lookup))) {
        return lookup.is_listed ? FILE_NOT_FETCHED : FILE_ABSENT;
    }
    if (has_entry(snapshot, SURE_ABSENCES, name)) {
        return FILE_ABSENT;
    }
    if (folder_has(snapshot->folder.text, name)) {
        return FILE_NOT_FETCHED; /* Its link has outlived its blob. */
    }
    return has_entry(snapshot, UNSURE_ABSENCES, name) || seems_downloaded_whole(snapshot)
               ? FILE_PROBABLY_ABSENT
               : FILE_UNKNOWN;
}

static Status make_folders(const char *path)
{
    Path partial;

    TRY(path_join(path, ".", &partial));
    for (char *slash = strchr(partial.text + 1, '/'); slash != NULL;
         slash = strchr(slash + 1, '/')) {
        *slash = '\0';

        int error = mkdir(partial.text, 0777) != 0 ? errno : 0;
        if (error != 0 && !is_folder(partial.text)) {
            return failure(STATUS_PERMISSION_DENIED,
                           "%s; set HF_HOME to a folder that can be written",
                           status_from_errno(error, partial.text).message);
        }
        *slash = '/';
    }
    return success();
}

/* A link to `target`, or a file with that text. Another process sees the old one or the new. */
static Status put_in_place(const char *path, const char *target, bool is_link)
{
    Path parent;
    Path temporary;
    char name[32];

    TRY(path_join("", path, &parent));
    snprintf(name, sizeof name, ".%016" PRIx64, system_random());
    const char *folder = dirname(parent.text);
    TRY(make_folders(folder));
    TRY(path_join(folder, name, &temporary));

    FILE *file = is_link ? NULL : fopen(temporary.text, "we");
    bool is_written =
        is_link ? symlink(target, temporary.text) == 0 : file != NULL && fputs(target, file) >= 0;
    is_written = (file == NULL || fclose(file) == 0) && is_written;

    if (!is_written || rename(temporary.text, path) != 0) {
        Status status = status_from_errno(errno, path);
        unlink(temporary.text);
        return status;
    }
    return success();
}

Status snapshot_prepare(const HubSnapshot *snapshot)
{
    TRY(make_folders(snapshot->blobs.text));
    return make_folders(snapshot->locks.text);
}

Status snapshot_link(const HubSnapshot *snapshot, const char *name, const char *etag)
{
    Path link;
    Path target;

    TRY(entry_of(snapshot, SNAPSHOTS, name, &link));
    TRY(path_join("blobs", etag, &target));

    /* The link is relative, so it climbs once for each folder between it and the repository's. */
    const char *below = link.text + strlen(snapshot->repository.text) + 1;
    for (const char *slash = strchr(below, '/'); slash != NULL; slash = strchr(slash + 1, '/')) {
        Path shorter = target;

        TRY(path_join("..", shorter.text, &target));
    }
    return put_in_place(link.text, target.text, true);
}

void snapshot_note_absence(const HubSnapshot *snapshot, const char *name, bool is_sure)
{
    Path note;

    if (!failed(entry_of(snapshot, is_sure ? SURE_ABSENCES : UNSURE_ABSENCES, name, &note))) {
        put_in_place(note.text, "", false);
    }
}

Status snapshot_set_reference(const HubSnapshot *snapshot, const char *revision)
{
    Path references;
    Path reference;

    TRY(path_join(snapshot->repository.text, "refs", &references));
    TRY(path_join(references.text, revision, &reference));
    return put_in_place(reference.text, snapshot->commit.text, false);
}
