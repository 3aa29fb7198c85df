#include "worker/download/download.h"

#include <stdio.h>
#include <string.h>

#include "common/log.h"
#include "loader/adapter/adapter_files.h"
#include "loader/files/hub.h"
#include "loader/files/shards.h"
#include "loader/files/text_files.h"
#include "loader/model/model_config.h"
#include "worker/download/blob.h"
#include "worker/download/environment.h"
#include "worker/download/snapshot.h"

#define RECHECK_SECONDS 0.25

static const char *const model_extras[] = {MODELOPT_CONFIG_FILE, TEXT_FILE_NAMES, NULL};
static const char *const adapter_extras[] = {TEXT_FILE_NAMES, NULL};

static const struct {
    const char *config;
    const char *weights;
    const char *const *extras; /* The files that are read if the repository has them. */
    const char *what;
} kinds[] = {
    [DOWNLOAD_MODEL] = {"config.json", SINGLE_SHARD_FILE, model_extras, "model"},
    [DOWNLOAD_ADAPTER] = {ADAPTER_CONFIG_FILE, ADAPTER_WEIGHTS_FILE, adapter_extras,
                          "PEFT adapter"},
};

typedef struct {
    DownloadKind kind;
    HubSource source;
    DownloadProgress progress;
    Endpoint *endpoint; /* NULL until the first request. */
    HubSnapshot snapshot;
    bool lacks_known_file; /* The hub has described a file, which then could not be fetched. */
    Status embedding_fault;
} Download;

static bool is_cached(const Download *download, const char *name)
{
    return snapshot_file_state(&download->snapshot, name) == FILE_CACHED;
}

static Status move_to_commit(Download *download, const char *commit)
{
    return snapshot_locate(download->source.name.text, commit, download->source.subfolder.text,
                           &download->snapshot);
}

static Status describe(Download *download, const char *revision, const char *name, RemoteFile *file)
{
    Status status;
    size_t failures = 0;
    Path path;

    if (download->endpoint == NULL) {
        TRY(endpoint_open(download->source.name.text, download->progress, &download->endpoint));
    }
    TRY(path_join(download->source.subfolder.text, name, &path));
    do {
        status = endpoint_describe(download->endpoint, revision, path.text, file);
    } while (failed(status) && endpoint_may_retry(download->endpoint, ++failures, &status));
    return status;
}

static Status add_to_snapshot(const Download *download, const char *name, const RemoteFile *file)
{
    const HubSnapshot *snapshot = &download->snapshot;

    TRY(snapshot_prepare(snapshot));
    TRY(status_within(file->name, blob_fetch(download->endpoint, file, snapshot->blobs.text,
                                             snapshot->locks.text)));
    return snapshot_link(snapshot, name, file->etag);
}

static Status fetch_if_there(Download *download, const char *name)
{
    const char *commit = download->snapshot.commit.text;
    FileState state = snapshot_file_state(&download->snapshot, name);
    RemoteFile file;

    if (state == FILE_CACHED || state == FILE_ABSENT) {
        return success();
    }
    TRY(describe(download, commit, name, &file));

    /* A bare 404 may be a proxy's slip, but it is all that some mirrors ever say. */
    if (!file.exists && !file.is_surely_absent && state != FILE_PROBABLY_ABSENT) {
        TRY(endpoint_pause(download->endpoint, RECHECK_SECONDS));
        TRY(describe(download, commit, name, &file));
    }
    if (file.exists) {
        Status status = add_to_snapshot(download, name, &file);
        download->lacks_known_file = failed(status);
        return status;
    }
    if (state == FILE_NOT_FETCHED && !file.is_surely_absent) {
        return failure(STATUS_UNAVAILABLE, "it has %.200s, but asking for that gives a 404", name);
    }
    snapshot_note_absence(&download->snapshot, name, file.is_surely_absent);
    return success();
}

static Status fetch_extras(Download *download)
{
    for (const char *const *name = kinds[download->kind].extras; *name != NULL; name++) {
        TRY(fetch_if_there(download, *name));
    }
    return success();
}

static Status check_shard(void *download, const char *name)
{
    return is_cached(download, name)
               ? success()
               : failure(STATUS_NOT_FOUND, "its index names %.200s, which the hub lacks", name);
}

static Status fetch_shard(void *download, const char *name)
{
    TRY(fetch_if_there(download, name));
    return check_shard(download, name);
}

static Status fetch_weights(Download *download)
{
    const char *weights = kinds[download->kind].weights;

    TRY(fetch_if_there(download, weights));
    if (is_cached(download, weights)) {
        return success();
    }

    TRY(download->kind == DOWNLOAD_MODEL ? fetch_if_there(download, SHARD_INDEX_FILE) : success());
    if (download->kind == DOWNLOAD_MODEL && is_cached(download, SHARD_INDEX_FILE)) {
        return shards_for_each_name(download->snapshot.folder.text, fetch_shard, download);
    }
    return failure(STATUS_NOT_FOUND,
                   "it has no %s; pickles and GGUF are never read, so name a repository that has "
                   "safetensors",
                   weights);
}

/* The config's commit becomes that of all the other files. */
static Status fetch_config(Download *download, const char *revision)
{
    const char *name = kinds[download->kind].config;
    RemoteFile file;

    TRY(describe(download, revision, name, &file));
    if (!file.exists) {
        return failure(STATUS_NOT_FOUND,
                       "no such folder, and the hub has no %.300s for it; check that it names a %s",
                       file.name, kinds[download->kind].what);
    }
    TRY(move_to_commit(download, file.commit));
    return add_to_snapshot(download, name, &file);
}

/* The reference comes last, so that a download which fails leaves the older snapshot in use. */
static Status fetch_all(Download *download, const char *revision)
{
    const HubSnapshot *snapshot = &download->snapshot;
    ModelConfig config;

    TRY(fetch_config(download, revision));
    log_info("downloading %s at %s into %s", download->source.name.text, snapshot->commit.text,
             snapshot->repository.text);
    TRY(fetch_extras(download));

    /* A model that would be refused is not worth its gigabytes. */
    TRY(download->kind == DOWNLOAD_MODEL
            ? model_config_read(snapshot->folder.text, &config, &(Quantization){0})
            : success());
    TRY(fetch_weights(download));
    return is_commit_hash(revision) ? success() : snapshot_set_reference(snapshot, revision);
}

/* Another subfolder may be served from the cached commit, so the reference moves only if it must.
 */
static Status fetch_beside_cached(Download *download)
{
    Path commit = download->snapshot.commit;

    if (download->source.subfolder.text[0] != '\0') {
        Status status = fetch_all(download, commit.text);
        if (status.code != STATUS_NOT_FOUND) {
            return status;
        }
    }
    return fetch_all(download, download->source.revision.text);
}

static bool has_weights(Download *download)
{
    return is_cached(download, kinds[download->kind].config) &&
           (is_cached(download, kinds[download->kind].weights) ||
            !failed(shards_for_each_name(download->snapshot.folder.text, check_shard, download)));
}

/*
 * The first text file that the repository may have and the cache lacks, or NULL. A file in a
 * folder, or one of sentence-transformers', counts only if it is known to exist, since transformers
 * never marks those absent.
 */
static const char *first_unknown_file(const Download *download)
{
    for (TextFile file = 0; file < TEXT_FILE_COUNT; file++) {
        const char *name = text_file_name(file);
        FileState state = snapshot_file_state(&download->snapshot, name);
        bool is_marked = file < TEXT_FILE_MODULES && strchr(name, '/') == NULL;

        if (state == FILE_NOT_FETCHED || (state == FILE_UNKNOWN && is_marked)) {
            return name;
        }
    }
    return NULL;
}

static Status lacking(const Download *download, const char *name, Status cause)
{
    return reworded(cause,
                    "the cache lacks %s, which the repository may have; start once with the hub "
                    "in reach, or to serve only what is cached name the folder %.300s; %s",
                    name, download->snapshot.folder.text, cause.message);
}

/* PEFT, for one, fetches the config and the weights alone. The snapshot stays at its commit. */
static Status complete_snapshot(Download *download)
{
    bool is_offline = environment_is_offline();
    Status status = is_offline ? failure(STATUS_UNAVAILABLE, "HF_HUB_OFFLINE or "
                                                             "TRANSFORMERS_OFFLINE is set")
                               : fetch_extras(download);

    if (!failed(status) || status.code == STATUS_CANCELLED || download->lacks_known_file) {
        return status;
    }

    const char *unknown = first_unknown_file(download);
    if (unknown != NULL) {
        return lacking(download, unknown, status);
    }

    const char *modules = text_file_name(TEXT_FILE_MODULES);
    if (snapshot_file_state(&download->snapshot, modules) == FILE_UNKNOWN) {
        download->embedding_fault =
            status_with_code(STATUS_FAILED_PRECONDITION, lacking(download, modules, status));
    }
    if (!is_offline) {
        log_warning("%s: %s; going on with the cache", download->source.name.text, status.message);
    }
    return success();
}

/* `cached` is the outcome of looking for the revision in the cache, and `root` what that found. */
static Status bring_into_cache(Download *download, Status cached, const Path *root)
{
    if (failed(cached)) {
        return environment_is_offline()
                   ? cached
                   : status_within(download->source.name.text,
                                   fetch_all(download, download->source.revision.text));
    }

    TRY(move_to_commit(download, strrchr(root->text, '/') + 1));
    if (has_weights(download)) {
        return status_within(download->source.name.text, complete_snapshot(download));
    }

    /* Offline, the loader will say which file is missing. */
    return environment_is_offline()
               ? success()
               : status_within(download->source.name.text, fetch_beside_cached(download));
}

/* "adapters/sqk" is a slip of the finger if there is a folder "adapters", and is told to no hub. */
static bool starts_with_folder(const char *name)
{
    Path first;

    snprintf(first.text, sizeof first.text, "%.*s", (int)strcspn(name, "/"), name);
    return is_folder(first.text);
}

static bool names_a_path(DownloadKind kind, const char *name, HubSource *source)
{
    return !hub_parse_source(name, source) || (kind == DOWNLOAD_MODEL && !is_hub_name(name)) ||
           folder_has("", name) || folder_has("", source->name.text);
}

Status download_if_needed(DownloadKind kind, const char *name, const char *revision,
                          DownloadProgress progress, FoundFolder *found)
{
    Download download = {kind, .progress = progress};
    HubSource *source = &download.source;
    Path *folder = &found->path;

    found->embedding_fault = success();
    if (names_a_path(kind, name, source)) {
        return revision == NULL
                   ? path_join("", name, folder)
                   : failure(STATUS_INVALID_ARGUMENT,
                             "--revision is for a hub name, and %.200s is a path", name);
    }
    TRY(revision != NULL ? path_join("", revision, &source->revision) : success());
    TRY(status_within(revision != NULL ? "--revision" : name,
                      hub_check_revision(source->revision.text)));

    Status cached = hub_resolve(source->name.text, source->revision.text, folder);
    if (failed(cached) && starts_with_folder(name)) {
        return kind == DOWNLOAD_ADAPTER ? path_join("", name, folder) : cached;
    }

    Status status = bring_into_cache(&download, cached, folder);
    endpoint_close(download.endpoint);
    *found = (FoundFolder){download.snapshot.folder, download.embedding_fault};
    return status;
}
