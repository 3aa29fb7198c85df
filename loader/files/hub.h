/*
 * The Hugging Face cache, as huggingface_hub lays it out:
 *
 *     CACHE/models--OWNER--NAME/refs/main            the hash of a commit
 *     CACHE/models--OWNER--NAME/snapshots/HASH/FILE  a link to one of that repository's blobs
 *     CACHE/models--OWNER--NAME/blobs/ETAG           a file, or a link to a shared blob
 *     CACHE/blobs/AB/ABCDEF...                       a file that repositories share
 */
#pragma once

#include "loader/files/file.h"

/* Whether the name has the form "owner/model". */
bool is_hub_name(const char *name);

typedef struct {
    Path name;      /* "owner/model" */
    Path subfolder; /* Empty for the repository's root. */
    Path revision;  /* "main" unless the text has one. See hub_check_revision. */
} HubSource;

/* Returns false unless `text` has the form OWNER/NAME[/SUBFOLDER][@REVISION]. */
bool hub_parse_source(const char *text, HubSource *source);

/* Checks that a branch, tag or commit is safe to use as part of a path. */
Status hub_check_revision(const char *revision);
bool is_commit_hash(const char *text);

/* Finds the cache's folders for a hub name's repository and locks. They need not exist. */
Status hub_repository(const char *name, Path *repository, Path *locks);

/* Finds the file in which `hf auth login` saves the user's token. */
Status hub_token_file(Path *path);

/*
 * Finds the folder of a model or an adapter: `name` itself if that is a folder, or else the cache's
 * snapshot of that hub name. A NULL `revision` is "main". Nothing is downloaded.
 */
Status hub_resolve(const char *name, const char *revision, Path *folder);

/*
 * Whether `link`, which lies in `folder`, leads from a snapshot to a blob of the same repository.
 * `folder` must be a real path, and `target` the real path of `link`.
 */
bool hub_is_own_blob(const char *folder, const char *link, const char *target);

/* Fails with advice if this is a repository's folder, which users mistake for its snapshot. */
Status hub_refuse_repository(const char *folder);
