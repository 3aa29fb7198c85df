/* A table in scratch memory that maps byte strings to pointers. */
#pragma once

#include "worker/constraints/regular/interner.h"

/* A zeroed table is empty. */
typedef struct {
    Interner keys;
    LIST(void *) values; /* The index is a key's number in `keys`. */
    ValueList packed;    /* Each lookup reuses this list for its key. */
} Table;

/*
 * Returns the address of the key's value, which is NULL for a new key. Adding another key
 * invalidates the address.
 */
void **table_slot(Workspace *workspace, Table *table, Text key);
