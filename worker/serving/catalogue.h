/*
 * Loads and unloads adapters by name, on the caller's thread, and knows what the engine need not:
 * each name's text format, and which names were unloaded. Any thread may use it.
 */
#pragma once

#include "worker/engine/loop.h"
#include "worker/model/model.h"
#include "worker/serving/discovery.h"
#include "worker/serving/recipe.h"

enum {
    MAX_CONCURRENT_LOADS = 4,   /* Each has an adapter in memory that the budget does not count. */
    MAX_UNLOADED_NAMES = 65536, /* Past this, the oldest can load on first use again. */
};

typedef struct Catalogue Catalogue;

typedef struct {
    const char *name;
    AdapterSource source; /* Without `roots`: set `is_confined` instead. */
    bool is_confined;
    bool replace;
    bool pin;
    Recipe blend; /* In place of the source. It needs a loop. */
} LoadRequest;

/* Until it is given a loop, its caller must have the engine to itself. */
Status catalogue_create(const Model *model, const AdapterRoots *roots, Catalogue **catalogue);
void catalogue_use_loop(Catalogue *catalogue, Loop *loop);
void catalogue_destroy(Catalogue *catalogue);

Status catalogue_load(Catalogue *catalogue, const LoadRequest *request, AdapterFacts *facts);
Status catalogue_unload(Catalogue *catalogue, const char *name);

/*
 * Makes sure that a name is loaded: one that is a path in the roots loads on first use. The empty
 * name is the base model's. The caller releases `format`.
 */
Status catalogue_find(Catalogue *catalogue, const char *name, TextFormat **format);

/*
 * The format that goes with a name's weights, or NULL if it is not loaded. The two change together,
 * on the engine's thread. This neither loads nor waits. The caller releases the format.
 */
TextFormat *catalogue_format(Catalogue *catalogue, const char *name);

/* Whether the name is loaded, or looks as if it would load on first use. This loads nothing. */
bool catalogue_offers(Catalogue *catalogue, const char *name);

/* Gives the names that discovery_list does, less those that were unloaded. */
Status catalogue_list_loadable(Catalogue *catalogue, NameUser use, void *context);
