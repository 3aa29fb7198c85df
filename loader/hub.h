/*
 * The Hugging Face cache, as huggingface_hub lays it out:
 *
 *     CACHE/models--OWNER--NAME/refs/main            the hash of a commit
 *     CACHE/models--OWNER--NAME/snapshots/HASH/FILE  a link to one of that repository's blobs
 *     CACHE/models--OWNER--NAME/blobs/ETAG           a file, or a link to a shared blob
 *     CACHE/blobs/AB/ABCDEF...                       a file that repositories share
 */
#pragma once

#include "loader/file.h"

/*
 * The folder of a model: `name` itself if that is one, else the main snapshot of the hub name
 * "owner/model" in the cache. Nothing is downloaded.
 */
Status hub_resolve(const char *name, Path *folder);

/*
 * Whether `link`, which lies in `folder`, is a snapshot's way to a blob of its own repository.
 * `folder` is a real path, and `target` is the link's.
 */
bool hub_is_own_blob(const char *folder, const char *link, const char *target);

/* Fails, with the remedy, for a repository's folder, which users mistake for its snapshot. */
Status hub_refuse_repository(const char *folder);
