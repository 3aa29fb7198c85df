/* Reads an adapter on the calling thread, and has the engine's thread bind a name to it. */
#pragma once

#include "worker/engine/loop.h"
#include "worker/model/model.h"
#include "worker/serving/catalogue/names.h"
#include "worker/serving/catalogue/recipe.h"

enum {
    MAX_CONCURRENT_LOADS = 4, /* Each has an adapter in memory that the budget does not count. */
};

typedef struct {
    const Model *model;
    Loop *loop; /* While it is NULL, the caller must have the engine to itself. */
    Names names;

    pthread_mutex_t mutex;
    pthread_cond_t load_ended;
    size_t load_count;

    /* An adapter cannot be evicted while it is copied, so a second would find less room. */
    pthread_mutex_t copy_mutex;
} Loader;

typedef struct {
    AdapterSource source;
    Recipe blend;             /* In place of the source. It needs a loop. */
    TextFormat *blend_format; /* The format of the blend's first part. */
    bool replace;
    bool pin;
    bool is_override; /* The content does not come from the name's supply. */

    /* If this is set, content with another fingerprint is not bound, and `is_different` is set. */
    const Fingerprint *required;

    /* Filled in by the load. */
    AdapterFacts facts;
    bool is_unreadable;
    bool is_different;
} Load;

void loader_init(Loader *loader, const Model *model, size_t most_unloaded_names);
void loader_clear(Loader *loader);

/* For both of these, the caller has claimed the name. */
Status loader_load(Loader *loader, Name *name, Load *load);
Status loader_unload(Loader *loader, Name *name, NameState state);

/* Reads an adapter only to learn its fingerprint. */
Status loader_identify(Loader *loader, const AdapterSource *source, Fingerprint *fingerprint);
