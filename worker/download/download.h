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

/*
 * Gives the folder to load: `name` itself if that is a path, and else a snapshot of that hub name.
 * An adapter's hub name is OWNER/NAME[/SUBFOLDER][@REVISION]. It asks nobody if the cache is known
 * to have all that is needed, or under HF_HUB_OFFLINE. A NULL `revision` is "main".
 */
Status download_if_needed(DownloadKind kind, const char *name, const char *revision,
                          DownloadProgress progress, Path *folder);
