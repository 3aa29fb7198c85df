/*
 * The catalogue's table of names. One thread at a time may claim a name, and only that thread may
 * change it. The functions that take a name's text do not wait for a claim.
 */
#pragma once

#include <pthread.h>
#include <sys/queue.h>

#include "scheduler/adapter_registry.h"
#include "worker/serving/catalogue/fingerprint.h"
#include "worker/serving/catalogue/supply.h"

/* A name in use has its files looked at this often. */
#define CHECK_SECONDS 1.0

enum {
    HANDLE_BUCKETS = 1024
};

typedef enum {
    NAME_UNKNOWN,
    NAME_LOADED,
    NAME_UNLOADED,
} NameState;

/* What a loaded name stands for. Zeroed, the name is not loaded. */
typedef struct {
    TextFormat *format;
    Fingerprint fingerprint;
    uint64_t handle;
} NamedVersion;

/* How a loaded name stands to the files of its supply. Zeroed, it follows none. */
typedef struct {
    Supply supply;
    SupplyState loaded; /* The files as they were when the name got its version. */
    bool is_overridden; /* That version came through the API, and not from those files. */
    double check_time;  /* When they were last looked at, by system_seconds. */

    /* The files cannot be looked at, or hold a version that cannot be loaded. */
    bool is_stale;
    SupplyState refused;
    double retry_time; /* Until then, the refused files are not read again. */
} Following;

typedef struct Name {
    const char *text;
    NameState state;
    NamedVersion version;
    Following following;
    Supply flag; /* Its --adapter flag, if it has one. Such a name is never forgotten. */

    bool is_claimed;
    TAILQ_ENTRY(Name) link;       /* While it is unloaded, not claimed, and may be forgotten. */
    LIST_ENTRY(Name) handle_link; /* While it is loaded. */
} Name;

typedef struct {
    pthread_mutex_t mutex;
    pthread_cond_t released;
    void *tree;
    LIST_HEAD(, Name) by_handle[HANDLE_BUCKETS];
    size_t stale_count;

    TAILQ_HEAD(, Name) unloaded; /* The oldest is first. */
    size_t unloaded_count;
    size_t most_unloaded;
} Names;

void names_init(Names *names, size_t most_unloaded);
void names_clear(Names *names);

/* The caller releases the version's format. */
NamedVersion names_share_version(Names *names, const char *text);

NameState names_state(Names *names, const char *text);
size_t names_stale_count(Names *names);

/* The copy lasts as long as `text` does. */
Following names_following(Names *names, const char *text);

/* Whether it is time to look at the files that a loaded name follows. */
bool names_is_due(Names *names, const char *text);

/* Copies the text of a name that has this handle and was due at `time`. False if there is none. */
bool names_find_due(Names *names, uint64_t handle, double time, char text[MAX_ADAPTER_NAME + 1]);

/* Waits until nobody else has the name, or the work is cancelled. */
Status names_claim(Names *names, const char *text, Name **name);
void names_release(Names *names, Name *name);

/* Takes the version's format. A name that is no longer loaded stops following its supply. */
void names_set(Names *names, Name *name, NameState state, NamedVersion version);
void names_set_following(Names *names, Name *name, const Following *following);

/* Copies the flag's path. */
Status names_set_flag(Name *name, const Supply *flag);
