/*
 * The catalogue maps adapters' names to their current versions, and loads and unloads adapters on
 * the caller's thread. It keeps what the engine does not need: each name's text format, its supply
 * (the files that it is loaded from; see supply.h), and which names were unloaded. Any thread may
 * use it.
 */
#pragma once

#include "worker/serving/catalogue/discovery.h"
#include "worker/serving/catalogue/loading.h"

enum {
    MAX_UNLOADED_NAMES = 65536, /* Beyond this, the oldest is forgotten and may load again. */
};

typedef struct Catalogue Catalogue;

/* The command-line settings that apply to every adapter. */
typedef struct {
    AdapterOptions defaults; /* The field `alpha` is not set here. */
    bool allows_temporary_replace;
} CataloguePolicy;

/* A request to load or to blend an adapter under a name. */
typedef struct {
    const char *name;
    AdapterSource source; /* Leave its `roots` NULL, and set `is_confined` instead. */
    bool is_confined;
    bool replace;
    bool pin;
    bool is_temporary; /* The content may differ from the name's supply, until a restart. */
    Recipe blend;      /* If set, it replaces `source`. Blending needs catalogue_use_loop(). */
} LoadRequest;

/*
 * A new catalogue calls the engine directly, so no other thread may use the engine meanwhile. After
 * catalogue_use_loop(), it sends that work to the engine's thread.
 */
Status catalogue_create(const Model *model, const AdapterRoots *roots, Catalogue **catalogue);
void catalogue_use_loop(Catalogue *catalogue, Loop *loop);
void catalogue_destroy(Catalogue *catalogue);

/* These two are called at start-up. catalogue_add_flag() loads the adapter of an --adapter flag. */
void catalogue_set_policy(Catalogue *catalogue, const CataloguePolicy *policy);
Status catalogue_add_flag(Catalogue *catalogue, const char *name, const Supply *flag);

Status catalogue_load(Catalogue *catalogue, const LoadRequest *request, AdapterFacts *facts);
Status catalogue_unload(Catalogue *catalogue, const char *name);

/* How a request refers to an adapter: NAME, or NAME@FINGERPRINT to require one version. */
typedef struct {
    char name[MAX_ADAPTER_NAME + 1]; /* Empty for the base model. */
    Fingerprint fingerprint;         /* Empty if any version will do. */
} AdapterReference;

static inline bool reference_accepts(const AdapterReference *reference, const Fingerprint *version)
{
    return reference->fingerprint.text[0] == '\0' ||
           fingerprints_equal(&reference->fingerprint, version);
}

/* Splits NAME@FINGERPRINT, unless an adapter has that whole text as its name. */
AdapterReference catalogue_parse(Catalogue *catalogue, const char *reference);

/*
 * Prepares a reference for a request: loads the adapter on its first use, reloads it if its files
 * have changed, and checks the fingerprint if there is one. The caller releases `format`.
 */
Status catalogue_find(Catalogue *catalogue, const char *reference, TextFormat **format);

/*
 * Reloads the names with this handle whose files have changed. Step calls this for a row that
 * starts a sequence, since such a row has a handle and no name.
 */
Status catalogue_use_handle(Catalogue *catalogue, uint64_t handle);

/*
 * Gives a name's current version, without loading or waiting. The result is zeroed if the name is
 * not loaded. It always agrees with the engine, because both change in one job on the engine's
 * thread. The caller releases the version's format.
 */
NamedVersion catalogue_version(Catalogue *catalogue, const char *name);

/*
 * Whether a request for the name looks as if it would succeed. `fingerprint` is the version that it
 * would get, or empty if that is yet to be loaded. This looks at files, but loads nothing.
 */
bool catalogue_offers(Catalogue *catalogue, const char *name, Fingerprint *fingerprint);

/* Calls `use` for each name that discovery_list() finds, except those that were unloaded. */
Status catalogue_list_loadable(Catalogue *catalogue, NameUser use, void *context);

/* Counts the names that still serve an old version because their new files cannot be loaded. */
size_t catalogue_stale_count(Catalogue *catalogue);
