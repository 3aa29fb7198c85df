/*
 * A name's supply is the folder or file that a restart would load it from: the path in its
 * --adapter flag, or the name's own path in an --adapter-dir. When the files there change, the name
 * is reloaded; see following.h.
 */
#pragma once

#include "loader/adapter/adapter_files.h"

typedef struct {
    const char *path;          /* NULL if the name was created through the API alone. */
    const AdapterRoots *roots; /* The folders that `path` is relative to; NULL for a flag. */
    AdapterOptions options;
    bool is_snapshot; /* A commit of a hub repository never changes, so it is not followed. */
    bool pin;
} Supply;

/* A summary of a supply's file metadata at one moment. A different summary means a change. */
typedef struct {
    Stamp stamp;
    bool is_gone;
} SupplyState;

static inline bool supply_states_equal(const SupplyState *first, const SupplyState *second)
{
    return first->is_gone == second->is_gone && stamps_equal(&first->stamp, &second->stamp);
}

/*
 * Gets a supply's state from metadata alone. Only "no such file" sets `is_gone`; any other error is
 * a failure.
 */
Status supply_look(const Supply *supply, SupplyState *state);

/*
 * Waits until the files have not changed for a second, and keeps `state` up to date. It fails with
 * ABORTED if they still change after `patience` seconds.
 */
Status supply_settle(const Supply *supply, double patience, SupplyState *state);

/* Whether a request's path leads to the supply's own folder or file. */
bool supply_is_at(const Supply *supply, const AdapterRoots *roots, const char *path);
