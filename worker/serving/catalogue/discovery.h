/*
 * Finds adapters in the --adapter-dir folders, which the code calls roots. It looks only at file
 * names, so an adapter that it finds may still fail to load.
 */
#pragma once

#include "loader/files/adapter_roots.h"

/* The limits of one search. */
enum {
    MAX_DISCOVERED_NAMES = 32768,
    MAX_DISCOVERY_ENTRIES = 262144, /* Every file and folder that is seen counts. */
    MAX_DISCOVERY_DEPTH = 8,        /* "team/sql" is at depth 2. */
};

/*
 * Finds the path of a name. It fails with NOT_FOUND if there is none, with PERMISSION_DENIED if the
 * name leads outside the roots, and with UNAVAILABLE, which is logged, if the roots cannot be read.
 * The messages go to clients, so they contain no path.
 */
Status discovery_find(const AdapterRoots *roots, const char *name, Path *path);

/* Whether the path is meant as an adapter, even a broken or an unfinished one. */
bool discovery_resembles_adapter(const char *path);

/* Whether the name leads to a PEFT folder that has both its files, or to a safetensors file. */
bool discovery_has_adapter(const AdapterRoots *roots, const char *name);

typedef Status (*NameUser)(void *context, const char *name);

/*
 * Calls `use` for each name that discovery_has_adapter() would accept, shallow names first. A name
 * that two roots have comes twice. Hidden entries are skipped, and so are files that are part of a
 * model or of an adapter.
 */
Status discovery_list(const AdapterRoots *roots, NameUser use, void *context);
