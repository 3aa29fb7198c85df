/*
 * Brings one file's content into a repository's blobs. It grows as ETAG.incomplete, under the lock
 * that huggingface_hub takes too, and gets its name only once its hash is right.
 */
#pragma once

#include "worker/download/endpoint.h"

/* `blobs` and `locks` are folders that exist. It does nothing if the blob is there. */
Status blob_fetch(Endpoint *endpoint, const RemoteFile *file, const char *blobs, const char *locks);
