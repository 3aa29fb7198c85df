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
    Path subfolder; /* The part of the repository that is wanted, or empty for all of it. */
    Path folder;    /* Where the files of that part are. The names below are relative to it. */
} HubSnapshot;

/* Fills in the paths. Nothing need exist. */
Status snapshot_locate(const char *name, const char *commit, const char *subfolder,
                       HubSnapshot *snapshot);

typedef enum {
    FILE_CACHED,
    FILE_ABSENT,          /* The commit has no such file. */
    FILE_PROBABLY_ABSENT, /* It is worth asking for, but can be done without. */
    FILE_UNKNOWN,         /* Nobody has asked. */
    FILE_NOT_FETCHED,     /* The commit has it. */
} FileState;

FileState snapshot_file_state(const HubSnapshot *snapshot, const char *name);

/* Makes the folders for blobs and locks. */
Status snapshot_prepare(const HubSnapshot *snapshot);

/* Gives a blob its name in the snapshot. */
Status snapshot_link(const HubSnapshot *snapshot, const char *name, const char *etag);

/* In a cache that cannot be written this does nothing, and the next start asks again. */
void snapshot_note_absence(const HubSnapshot *snapshot, const char *name, bool is_sure);

/* Makes a branch or a tag stand for the snapshot's commit. */
Status snapshot_set_reference(const HubSnapshot *snapshot, const char *revision);
