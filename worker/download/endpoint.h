/* Requests to a Hugging Face hub for one repository's files, with libcurl. */
#pragma once

#include "loader/files/file.h"

/* Is told how much of a file has come, also while nothing does. A failure ends the download. */
typedef struct {
    Status (*report)(void *context, const char *file, size_t done, size_t total);
    void *context;
} DownloadProgress;

typedef struct Endpoint Endpoint;

/* From HF_ENDPOINT and the user's token. `repository` is a hub name, and must outlast it. */
Status endpoint_open(const char *repository, DownloadProgress progress, Endpoint **endpoint);

/* Accepts NULL. */
void endpoint_close(Endpoint *endpoint);

typedef struct {
    char name[PATH_MAX]; /* From the root of the repository. */
    bool exists;
    bool is_surely_absent; /* The hub itself has said that the commit in question lacks it. */
    char commit[41];
    char etag[129]; /* Safe as a file's name. */
    size_t size;
} RemoteFile;

/*
 * Both requests give UNAVAILABLE for what another try may mend. A file that the revision lacks is
 * no failure.
 */
Status endpoint_describe(Endpoint *endpoint, const char *revision, const char *name,
                         RemoteFile *file);

/* The caller keeps `size` up to date. */
typedef struct {
    Status (*append)(void *context, Text bytes);
    Status (*restart)(void *context); /* For a server that can only send a whole file. */
    void *context;
    const size_t *size;
} Receiver;

/* Fetches what the receiver lacks. */
Status endpoint_fetch(Endpoint *endpoint, const RemoteFile *file, Receiver receiver);

/*
 * Waits a little longer after each failure, or as long as the hub has asked. False once `failures`
 * in a row are too many.
 */
bool endpoint_may_retry(Endpoint *endpoint, size_t failures, Status *status);

/* Waits, and goes on reporting progress. */
Status endpoint_pause(Endpoint *endpoint, double seconds);
