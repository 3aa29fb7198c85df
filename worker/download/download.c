#include "worker/download/download.h"

#include <errno.h>
#include <inttypes.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

#include "common/log.h"
#include "common/system.h"
#include "loader/adapter_files.h"
#include "loader/hub.h"
#include "loader/model_config.h"
#include "loader/shards.h"
#include "loader/text_files.h"
#include "worker/download/blob.h"

static const struct {
    const char *config;
    const char *weights;
    const char *what;
} kinds[] = {
    [DOWNLOAD_MODEL] = {"config.json", SINGLE_SHARD_FILE, "model"},
    [DOWNLOAD_ADAPTER] = {ADAPTER_CONFIG_FILE, ADAPTER_WEIGHTS_FILE, "PEFT adapter"},
};

typedef struct {
    DownloadKind kind;
    const char *name;
    Endpoint *endpoint;
    Path repository;
    Path locks;
    Path blobs;

    RemoteFile config; /* Its commit is that of all the other files. */
    Path snapshot;
} Download;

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

/* huggingface_hub notes a file that a commit lacks in the same way. */
static Status absence_marker(const char *snapshot, const char *name, Path *marker)
{
    char relative[128];

    snprintf(relative, sizeof relative, "../../.no_exist/%.64s/%s", strrchr(snapshot, '/') + 1,
             name);
    return path_join(snapshot, relative, marker);
}

static bool is_readable(const char *folder, const char *name)
{
    Path path;

    return !failed(path_join(folder, name, &path)) && access(path.text, F_OK) == 0;
}

static Status describe(const Download *download, const char *revision, const char *name,
                       RemoteFile *file)
{
    Status status;
    size_t failures = 0;

    do {
        status = endpoint_describe(download->endpoint, revision, name, file);
    } while (failed(status) && endpoint_may_retry(download->endpoint, ++failures, &status));
    return status;
}

static Status add_to_snapshot(const Download *download, const RemoteFile *file)
{
    Path link;
    Path target;

    TRY(status_within(file->name, blob_fetch(download->endpoint, file, download->blobs.text,
                                             download->locks.text)));
    TRY(path_join(download->snapshot.text, file->name, &link));
    TRY(path_join("../../blobs", file->etag, &target));
    return put_in_place(link.text, target.text, true);
}

static Status fetch_if_there(const Download *download, const char *name, bool *is_there)
{
    RemoteFile file;

    *is_there = is_readable(download->snapshot.text, name);
    if (*is_there) {
        return success();
    }

    TRY(describe(download, download->config.commit, name, &file));
    *is_there = file.exists;
    return file.exists ? add_to_snapshot(download, &file) : success();
}

static Status fetch_text_files(const Download *download)
{
    for (TextFile file = 0; file < TEXT_FILE_COUNT; file++) {
        bool is_there = false;
        Path marker;

        TRY(fetch_if_there(download, text_file_name(file), &is_there));
        TRY(absence_marker(download->snapshot.text, text_file_name(file), &marker));
        TRY(is_there ? success() : put_in_place(marker.text, "", false));
    }
    return success();
}

static Status fetch_shard(void *download, const char *name)
{
    bool is_there = false;

    TRY(fetch_if_there(download, name, &is_there));
    return is_there
               ? success()
               : failure(STATUS_NOT_FOUND, "its index names %.200s, which the hub lacks", name);
}

static Status fetch_weights(Download *download)
{
    const char *weights = kinds[download->kind].weights;
    bool is_there = false;

    TRY(fetch_if_there(download, weights, &is_there));
    if (!is_there && download->kind == DOWNLOAD_MODEL) {
        TRY(fetch_if_there(download, SHARD_INDEX_FILE, &is_there));
        TRY(is_there ? shards_for_each_name(download->snapshot.text, fetch_shard, download)
                     : success());
    }
    return is_there ? success()
                    : failure(STATUS_NOT_FOUND,
                              "it has no %s; pickles and GGUF are never read, so name a "
                              "repository that has safetensors",
                              weights);
}

static Status fetch_config(Download *download, const char *revision)
{
    const char *name = kinds[download->kind].config;
    Path snapshots;

    TRY(describe(download, revision, name, &download->config));
    if (!download->config.exists) {
        return failure(STATUS_NOT_FOUND,
                       "no such folder, and the hub has no %s for it; check that it names a %s",
                       name, kinds[download->kind].what);
    }

    TRY(path_join(download->repository.text, "blobs", &download->blobs));
    TRY(path_join(download->repository.text, "snapshots", &snapshots));
    TRY(path_join(snapshots.text, download->config.commit, &download->snapshot));
    TRY(make_folders(download->blobs.text));
    TRY(make_folders(download->locks.text));
    return add_to_snapshot(download, &download->config);
}

/* The weights come last, and then the reference, so a snapshot that has them is whole. */
static Status fetch_all(Download *download, const char *revision)
{
    ModelConfig config;
    Path references;
    Path reference;

    TRY(hub_repository(download->name, &download->repository, &download->locks));
    TRY(fetch_config(download, revision));
    log_info("downloading %s at %s into %s", download->name, download->config.commit,
             download->repository.text);

    /* A model that would be refused is not worth its gigabytes. */
    TRY(download->kind == DOWNLOAD_MODEL
            ? model_config_read(download->snapshot.text, &config, &(Quantization){0})
            : success());
    TRY(fetch_text_files(download));
    TRY(fetch_weights(download));

    TRY(path_join(download->repository.text, "refs", &references));
    TRY(path_join(references.text, revision, &reference));
    return is_commit_hash(revision) ? success()
                                    : put_in_place(reference.text, download->config.commit, false);
}

static Status check_shard(void *folder, const char *name)
{
    return is_readable(folder, name) ? success() : failure(STATUS_NOT_FOUND, "a shard is missing");
}

static bool has_weights(DownloadKind kind, const char *snapshot)
{
    return is_readable(snapshot, kinds[kind].config) &&
           (is_readable(snapshot, kinds[kind].weights) ||
            !failed(shards_for_each_name(snapshot, check_shard, (void *)snapshot)));
}

/* Another tool may have fetched the weights alone. */
static bool may_lack_tokenizer(DownloadKind kind, const char *snapshot)
{
    const char *name = text_file_name(TEXT_FILE_TOKENIZER);
    Path marker;

    return kind == DOWNLOAD_MODEL && !is_readable(snapshot, name) &&
           !failed(absence_marker(snapshot, name, &marker)) && !folder_has("", marker.text);
}

static bool is_offline(void)
{
    const char *value = getenv("HF_HUB_OFFLINE");

    return value != NULL && (strcmp(value, "1") == 0 || strcasecmp(value, "true") == 0 ||
                             strcasecmp(value, "yes") == 0 || strcasecmp(value, "on") == 0);
}

/* "adapters/sqk" is a slip of the finger if there is a folder "adapters", and is told to no hub. */
static bool starts_with_folder(const char *name)
{
    Path first;

    return !failed(path_join("", name, &first)) && is_folder(dirname(first.text));
}

static Status fetch(DownloadKind kind, const char *name, const char *revision,
                    DownloadProgress progress, Path *folder)
{
    Download download = {kind, name};
    Status status = endpoint_open(name, progress, &download.endpoint);

    status = failed(status) ? status : fetch_all(&download, revision);
    endpoint_close(download.endpoint);
    if (!failed(status)) {
        *folder = download.snapshot;
    }
    return status_within(name, status);
}

Status download_if_needed(DownloadKind kind, const char *name, const char *revision,
                          DownloadProgress progress, Path *folder)
{
    if (!is_hub_name(name) || folder_has("", name)) {
        return revision == NULL
                   ? path_join("", name, folder)
                   : failure(STATUS_INVALID_ARGUMENT,
                             "--revision is for a hub name, and %.200s is a path", name);
    }

    revision = revision != NULL ? revision : "main";
    TRY(status_within("--revision", hub_check_revision(revision)));

    Status cached = hub_resolve(name, revision, folder);
    if (failed(cached) && starts_with_folder(name)) {
        return kind == DOWNLOAD_ADAPTER ? path_join("", name, folder) : cached;
    }
    if (is_offline()) {
        return cached;
    }
    if (failed(cached) || !has_weights(kind, folder->text)) {
        return fetch(kind, name, revision, progress, folder);
    }
    if (!may_lack_tokenizer(kind, folder->text)) {
        return success();
    }

    /* It is served as it is if the hub cannot help, and stays at the commit that it has. */
    Path snapshot = *folder;
    Status fetched = fetch(kind, name, strrchr(snapshot.text, '/') + 1, progress, folder);
    if (failed(fetched) && fetched.code != STATUS_CANCELLED) {
        log_warning("%s; going on with what the cache has", fetched.message);
        return success();
    }
    return fetched;
}
