/*
 * A name's supply is the place that a restart would read it from: its --adapter flag, or its own
 * path in an --adapter-dir. A loaded name follows the files in that place.
 */
#pragma once

#include "loader/adapter/adapter_files.h"

typedef struct {
    const char *path;          /* NULL for a name that only the API has made. */
    const AdapterRoots *roots; /* The folders that `path` is relative to; NULL for a flag. */
    AdapterOptions options;
    bool is_snapshot; /* A commit of a hub repository never changes, so it is not followed. */
    bool pin;
} Supply;

/* What the file system says of a supply at one moment. */
typedef struct {
    Stamp stamp;
    bool is_gone;
} SupplyState;

static inline bool supply_states_equal(const SupplyState *first, const SupplyState *second)
{
    return first->is_gone == second->is_gone && stamps_equal(&first->stamp, &second->stamp);
}

/* Reads no file. Only "no such file" makes a supply gone; any other error is a failure. */
Status supply_look(const Supply *supply, SupplyState *state);

/*
 * Waits until the files have been left alone for a second, and keeps `state` up to date. Fails with
 * ABORTED if they change after `patience` seconds have passed.
 */
Status supply_settle(const Supply *supply, double patience, SupplyState *state);

/* Whether a request's path leads to the supply's own folder or file. */
bool supply_is_at(const Supply *supply, const AdapterRoots *roots, const char *path);
