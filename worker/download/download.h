/*
 * Fetches what the Hugging Face cache lacks of a model or an adapter. Only the command line links
 * this, so neither a request nor the C library can cause a download.
 */
#pragma once

#include "worker/download/endpoint.h"

typedef enum {
    DOWNLOAD_MODEL,
    DOWNLOAD_ADAPTER,
} DownloadKind;

typedef struct {
    Path path;

    /* This is a failure if the hub may have files that say how to pool, and could not be asked. */
    Status embedding_fault;
} FoundFolder;

/*
 * Finds the folder to load. If `name` is a path, that is the folder. Otherwise it is a hub name,
 * whose snapshot is completed in the cache. An adapter's hub name is
 * OWNER/NAME[/SUBFOLDER][@REVISION], and a NULL `revision` means "main". No request is sent under
 * HF_HUB_OFFLINE, or if the cache is known to have every file that is needed.
 */
Status download_if_needed(DownloadKind kind, const char *name, const char *revision,
                          DownloadProgress progress, FoundFolder *found);
