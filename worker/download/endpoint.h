/* Requests to a Hugging Face hub for one repository's files, with libcurl. */
#pragma once

#include "loader/files/file.h"

/*
 * A callback that is told how many bytes of a file have arrived. It is also called while nothing
 * arrives, and can cancel the download by returning a failure.
 */
typedef struct {
    Status (*report)(void *context, const char *file, size_t done, size_t total);
    void *context;
} DownloadProgress;

typedef struct Endpoint Endpoint;

/*
 * Creates a client for the hub at HF_ENDPOINT, with the user's token. `repository` is a hub name,
 * and must outlive the endpoint. The caller closes the endpoint even if this fails.
 */
Status endpoint_open(const char *repository, DownloadProgress progress, Endpoint **endpoint);

/* Closing NULL does nothing. */
void endpoint_close(Endpoint *endpoint);

/* What the hub says about one file. */
typedef struct {
    char name[PATH_MAX]; /* The file's path from the root of the repository. */
    bool exists;
    bool is_surely_absent; /* The 404 is the hub's own, and not perhaps a proxy's. */
    char commit[41];
    char etag[129]; /* The blob's name, checked to be safe as a file name. */
    size_t size;
} RemoteFile;

/*
 * Asks the hub for a file's commit, ETag and size. A missing file is not a failure: `exists` is
 * then false. This function and endpoint_fetch() fail with UNAVAILABLE if a retry may succeed.
 */
Status endpoint_describe(Endpoint *endpoint, const char *revision, const char *name,
                         RemoteFile *file);

/* The callbacks that store a download's bytes. They must keep `*size` equal to the bytes stored. */
typedef struct {
    Status (*append)(void *context, Text bytes);
    Status (*restart)(void *context); /* Discards the bytes, if the server cannot resume. */
    void *context;
    const size_t *size;
} Receiver;

/* Downloads the rest of a file, from byte `*receiver.size` on. */
Status endpoint_fetch(Endpoint *endpoint, const RemoteFile *file, Receiver receiver);

/*
 * Decides whether to retry a request that has failed `failures` times in a row with `*status`.
 * Before it returns true, it waits: twice as long after each failure, or as long as the hub has
 * asked. If it returns false, `*status` is the failure to report.
 */
bool endpoint_may_retry(Endpoint *endpoint, size_t failures, Status *status);

/* Sleeps while it keeps calling the progress callback, so that the wait can be cancelled. */
Status endpoint_pause(Endpoint *endpoint, double seconds);
