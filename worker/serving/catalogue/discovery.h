/*
 * Which names in the --adapter-dir folders stand for adapters. It goes by the names of files and
 * reads none, so an adapter that it finds may still fail to load.
 */
#pragma once

#include "loader/files/adapter_roots.h"

/* The limits of one search. */
enum {
    MAX_DISCOVERED_NAMES = 32768,
    MAX_DISCOVERY_ENTRIES = 262144, /* Files and folders of any kind. */
    MAX_DISCOVERY_DEPTH = 8,        /* "team/sql" is at depth 2. */
};

/*
 * Finds what a name leads to. NOT_FOUND if it is nothing, PERMISSION_DENIED if it is outside the
 * roots, and UNAVAILABLE if they cannot be read, which is logged. No message has a path.
 */
Status discovery_find(const AdapterRoots *roots, const char *name, Path *path);

/* Whether the path is meant as an adapter, even a broken or an unfinished one. */
bool discovery_resembles_adapter(const char *path);

/* Whether the name leads to a PEFT folder that has both its files, or to a safetensors file. */
bool discovery_has_adapter(const AdapterRoots *roots, const char *name);

typedef Status (*NameUser)(void *context, const char *name);

/*
 * Gives each such name, the shallow ones first, once for each root that has it. It skips hidden
 * entries, and files that are part of a model or of an adapter.
 */
Status discovery_list(const AdapterRoots *roots, NameUser use, void *context);
