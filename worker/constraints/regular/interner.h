/* An interner is a hash table in scratch memory that numbers its distinct keys, from 0. */
#pragma once

#include "worker/constraints/regular/values.h"

typedef struct {
    uint32_t hash;
    uint32_t number; /* The key's number plus one, or zero in an empty slot. */
} InternerSlot;

/* A zeroed interner is empty. */
typedef struct {
    LIST(Values) keys; /* The keys are listed by number. Their values never move. */
    InternerSlot *slots;
    size_t slot_count;
} Interner;

/* Returns the key's number. A new key is copied, and gets the next number. */
uint32_t intern(Workspace *workspace, Interner *interner, Values key);
