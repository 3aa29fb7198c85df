/*
 * Downloads one file into the blobs/ folder of a cached repository. The file is written as
 * ETAG.incomplete, under the same lock that huggingface_hub takes, and is renamed to ETAG only once
 * its hash has been checked.
 */
#pragma once

#include "worker/download/endpoint.h"

/* Downloads a blob unless it is cached. The folders `blobs` and `locks` must exist. */
Status blob_fetch(Endpoint *endpoint, const RemoteFile *file, const char *blobs, const char *locks);
