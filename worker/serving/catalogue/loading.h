/* Reads an adapter on the calling thread, and has the engine's thread bind a name to it. */
#pragma once

#include "worker/engine/loop.h"
#include "worker/model/model.h"
#include "worker/serving/catalogue/names.h"
#include "worker/serving/catalogue/recipe.h"

enum {
    MAX_CONCURRENT_LOADS = 4, /* Each load holds an adapter that no memory budget counts. */
};

typedef struct {
    const Model *model;
    Loop *loop; /* While this is NULL, jobs call the engine directly on the caller's thread. */
    Names names;

    pthread_mutex_t mutex;
    pthread_cond_t load_ended;
    size_t load_count;

    /*
     * Only one adapter is copied to the device at a time. An adapter cannot be evicted during its
     * copy, so a second copy would find less room.
     */
    pthread_mutex_t copy_mutex;
} Loader;

/* The arguments and the results of one load. */
typedef struct {
    AdapterSource source;
    Recipe blend; /* If set, it replaces `source`. Blending needs the loader's `loop`. */
    TextFormat *blend_format; /* The format of the blend's first part. */
    bool replace;
    bool pin;
    bool is_override; /* The content does not come from the name's supply. */

    /* If this is set, content with another fingerprint is not bound, and `is_different` is set. */
    const Fingerprint *required;

    /* The load fills in the fields below. */
    AdapterFacts facts;
    bool is_unreadable;
    bool is_different;
} Load;

/* `most_unloaded_names` limits how many unloaded names are remembered. */
void loader_init(Loader *loader, const Model *model, size_t most_unloaded_names);
void loader_clear(Loader *loader);

/* The caller of these two must have claimed the name. An unload leaves the name in `state`. */
Status loader_load(Loader *loader, Name *name, Load *load);
Status loader_unload(Loader *loader, Name *name, NameState state);

/* Reads an adapter only to learn its fingerprint. */
Status loader_identify(Loader *loader, const AdapterSource *source, Fingerprint *fingerprint);
