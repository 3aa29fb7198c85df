/*
 * The catalogue's table of names. To claim a name is to lock it: one thread at a time has the
 * claim, and only that thread may change the name. Other threads can still read the name's state,
 * without waiting, through the functions that take its `text`.
 */
#pragma once

#include <pthread.h>
#include <sys/queue.h>

#include "scheduler/adapter_registry.h"
#include "worker/serving/catalogue/fingerprint.h"
#include "worker/serving/catalogue/supply.h"

/* The files of a name that is in use are checked for changes this often. */
#define CHECK_SECONDS 1.0

enum {
    HANDLE_BUCKETS = 1024
};

typedef enum {
    NAME_UNKNOWN,
    NAME_LOADED,
    NAME_UNLOADED,
} NameState;

/* The version that a name is bound to. A zeroed struct means that the name is not loaded. */
typedef struct {
    TextFormat *format;
    Fingerprint fingerprint;
    uint64_t handle;
    size_t label_count; /* The outputs of the adapter's own score head, or 0 if it has none. */
} NamedVersion;

/* A loaded name's state of hot reloading. A zeroed struct means that no files are followed. */
typedef struct {
    Supply supply;
    SupplyState loaded; /* The files as they were when the name got its version. */
    bool is_overridden; /* That version came through the API, and not from those files. */
    double check_time;  /* The time of the last check, by system_seconds(). */

    /*
     * A name is stale if its files cannot be checked, or hold a version that failed to load.
     * `refused` is the state of the files at the last attempt to load them.
     */
    bool is_stale;
    SupplyState refused;
    double retry_time; /* Until then, the refused files are not read again. */
} Following;

typedef struct Name {
    const char *text;
    NameState state;
    NamedVersion version;
    Following following;
    Supply flag; /* The name's --adapter flag, if any. Such a name stays in the table. */

    bool is_claimed;
    TAILQ_ENTRY(Name) link;       /* Its place in `unloaded`, which no claimed name is in. */
    LIST_ENTRY(Name) handle_link; /* Its place in `by_handle`, while it is loaded. */
} Name;

typedef struct {
    pthread_mutex_t mutex;
    pthread_cond_t released;
    void *tree;
    LIST_HEAD(, Name) by_handle[HANDLE_BUCKETS];
    size_t stale_count;

    TAILQ_HEAD(, Name) unloaded; /* Names that must not load on first use, oldest first. */
    size_t unloaded_count;
    size_t most_unloaded;
} Names;

void names_init(Names *names, size_t most_unloaded);
void names_clear(Names *names);

/* Gives a name's version, with a new reference to its format that the caller releases. */
NamedVersion names_share_version(Names *names, const char *text);

NameState names_state(Names *names, const char *text);
size_t names_stale_count(Names *names);

/* Copies a name's state of hot reloading. The copy may point to `text`. */
Following names_following(Names *names, const char *text);

/* Whether a name is due: CHECK_SECONDS have passed since its files were last checked. */
bool names_is_due(Names *names, const char *text);

/* Finds a name with this handle that was due at `time`, and copies its text. */
bool names_find_due(Names *names, uint64_t handle, double time, char text[MAX_ADAPTER_NAME + 1]);

/*
 * Claims a name, and adds it to the table if it is new. This waits for another thread's claim to
 * end, and fails if the request is cancelled meanwhile. The name may be freed when it is released.
 */
Status names_claim(Names *names, const char *text, Name **name);
void names_release(Names *names, Name *name);

/*
 * Sets a claimed name's state and version, and takes over the reference to the version's format. A
 * name that is no longer loaded stops following its supply.
 */
void names_set(Names *names, Name *name, NameState state, NamedVersion version);
void names_set_following(Names *names, Name *name, const Following *following);

/* Records a claimed name's --adapter flag, with a copy of its path. */
Status names_set_flag(Name *name, const Supply *flag);
