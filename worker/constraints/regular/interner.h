/* Numbers the distinct keys that it is shown, counting from 0. It lives in scratch memory. */
#pragma once

#include "worker/constraints/regular/values.h"

typedef struct {
    uint32_t hash;
    uint32_t number; /* This is one more than the key's number, or zero in an empty slot. */
} InternerSlot;

/* A zeroed interner is empty. */
typedef struct {
    LIST(Values) keys; /* The keys are listed by number. Their values never move. */
    InternerSlot *slots;
    size_t slot_count;
} Interner;

/* A new key is copied, and gets the next number. */
uint32_t intern(Workspace *workspace, Interner *interner, Values key);
