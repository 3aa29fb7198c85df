/*
 * What the cache has of one commit of a repository, and what it knows of the files that it lacks.
 * Beside the entries that loader/files/hub.h describes, a repository's folder may hold:
 *
 *     .no_exist/HASH/FILE   the hub has said that the commit has no such file
 *     trees/HASH.json       all the commit's files, as `hf download` lists them
 *     .not_found/HASH/FILE  a 404 that did not say whose it was; huggingface_hub has no such notes
 */
#pragma once

#include "loader/files/file.h"

typedef struct {
    Path repository;
    Path locks;
    Path blobs;
    Path commit;
    Path subfolder; /* The wanted part of the repository, or empty for all of it. */
    Path folder;    /* That part's folder. The functions below take names relative to it. */
} HubSnapshot;

/* Computes a snapshot's paths. None of them has to exist yet. */
Status snapshot_locate(const char *name, const char *commit, const char *subfolder,
                       HubSnapshot *snapshot);

typedef enum {
    FILE_CACHED,
    FILE_ABSENT,          /* The commit has no such file. */
    FILE_PROBABLY_ABSENT, /* A 404 came, perhaps from a proxy. Ask again, unless offline. */
    FILE_UNKNOWN,         /* The hub has not been asked about the file. */
    FILE_NOT_FETCHED,     /* The commit has the file, but the cache does not. */
} FileState;

FileState snapshot_file_state(const HubSnapshot *snapshot, const char *name);

/* Creates the folders for blobs and locks. */
Status snapshot_prepare(const HubSnapshot *snapshot);

/* Adds the file `name` to the snapshot, as a link to the blob `etag`. */
Status snapshot_link(const HubSnapshot *snapshot, const char *name, const char *etag);

/*
 * Records that the commit lacks a file: under .no_exist if `is_sure`, and otherwise under
 * .not_found. In a read-only cache this does nothing, so the next start asks the hub again.
 */
void snapshot_note_absence(const HubSnapshot *snapshot, const char *name, bool is_sure);

/* Points a branch or a tag in the cache at the snapshot's commit. */
Status snapshot_set_reference(const HubSnapshot *snapshot, const char *revision);
