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

/* Whether it has the form "owner/model". */
bool is_hub_name(const char *name);

typedef struct {
    Path name;      /* "owner/model" */
    Path subfolder; /* Empty for the repository's root. */
    Path revision;  /* "main" unless the text has one. It is not checked. */
} HubSource;

/* False unless `text` has the form OWNER/NAME[/SUBFOLDER][@REVISION]. */
bool hub_parse_source(const char *text, HubSource *source);

/* For a branch, a tag or a commit: it becomes part of a path. */
Status hub_check_revision(const char *revision);
bool is_commit_hash(const char *text);

/* Where the cache has, or would have, the repository of a hub name, and its locks. */
Status hub_repository(const char *name, Path *repository, Path *locks);

/* Where `hf auth login` leaves the user's token. */
Status hub_token_file(Path *path);

/*
 * The folder of a model or an adapter: `name` itself if that is one, else a snapshot of that hub
 * name in the cache. A NULL `revision` is "main". Nothing is downloaded.
 */
Status hub_resolve(const char *name, const char *revision, Path *folder);

/*
 * Whether `link`, which lies in `folder`, is a snapshot's way to a blob of its own repository.
 * `folder` is a real path, and `target` is the link's.
 */
bool hub_is_own_blob(const char *folder, const char *link, const char *target);

/* Fails, with the remedy, for a repository's folder, which users mistake for its snapshot. */
Status hub_refuse_repository(const char *folder);
