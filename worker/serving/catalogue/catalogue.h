/*
 * What each adapter's name stands for. The catalogue loads and unloads on the caller's thread, and
 * knows what the engine need not: each name's text format and supply, and which names were
 * unloaded. Any thread may use it.
 */
#pragma once

#include "worker/serving/catalogue/discovery.h"
#include "worker/serving/catalogue/loading.h"

enum {
    MAX_UNLOADED_NAMES = 65536, /* Past this, the oldest can load on first use again. */
};

typedef struct Catalogue Catalogue;

/* What the operator's flags allow for every name. */
typedef struct {
    AdapterOptions defaults; /* Without an alpha. */
    bool allows_temporary_replace;
} CataloguePolicy;

typedef struct {
    const char *name;
    AdapterSource source; /* Without `roots`: set `is_confined` instead. */
    bool is_confined;
    bool replace;
    bool pin;
    bool is_temporary; /* It may differ from the name's supply, which a restart goes back to. */
    Recipe blend;      /* In place of the source. It needs a loop. */
} LoadRequest;

/* Until it is given a loop, its caller must have the engine to itself. */
Status catalogue_create(const Model *model, const AdapterRoots *roots, Catalogue **catalogue);
void catalogue_use_loop(Catalogue *catalogue, Loop *loop);
void catalogue_destroy(Catalogue *catalogue);

/* Both are for start-up. The second loads an --adapter flag. */
void catalogue_set_policy(Catalogue *catalogue, const CataloguePolicy *policy);
Status catalogue_add_flag(Catalogue *catalogue, const char *name, const Supply *flag);

Status catalogue_load(Catalogue *catalogue, const LoadRequest *request, AdapterFacts *facts);
Status catalogue_unload(Catalogue *catalogue, const char *name);

/* What a request calls its adapter: NAME, or NAME@FINGERPRINT to demand one version. */
typedef struct {
    char name[MAX_ADAPTER_NAME + 1]; /* Empty for the base model. */
    Fingerprint fingerprint;         /* Empty if any version will do. */
} AdapterReference;

static inline bool reference_accepts(const AdapterReference *reference, const Fingerprint *version)
{
    return reference->fingerprint.text[0] == '\0' ||
           fingerprints_equal(&reference->fingerprint, version);
}

/* An adapter whose own name ends like a fingerprint keeps that name. */
AdapterReference catalogue_parse(Catalogue *catalogue, const char *reference);

/*
 * Makes sure that a reference's name is loaded, is up to date with its supply, and has the version
 * that is demanded. A name with a supply loads on first use. The caller releases `format`.
 */
Status catalogue_find(Catalogue *catalogue, const char *reference, TextFormat **format);

/* Brings the names that have this handle up to date, for a Step row that starts a sequence. */
Status catalogue_use_handle(Catalogue *catalogue, uint64_t handle);

/*
 * The version that a name has now. It changes together with the engine's, on the engine's thread.
 * This neither loads nor waits. The caller releases the version's format.
 */
NamedVersion catalogue_version(Catalogue *catalogue, const char *name);

/*
 * Whether a request for the name looks as if it would succeed. `fingerprint` is the version that it
 * would get, or empty if that is yet to be loaded. This looks at files, but loads nothing.
 */
bool catalogue_offers(Catalogue *catalogue, const char *name, Fingerprint *fingerprint);

/* Gives the names that discovery_list does, less those that were unloaded. */
Status catalogue_list_loadable(Catalogue *catalogue, NameUser use, void *context);

/* How many names serve an old version because their supply is damaged or cannot be read. */
size_t catalogue_stale_count(Catalogue *catalogue);
