/*
 * Combines sets of code points. A set is written as an inversion list: the ascending code points at
 * which membership changes. So {'a', 'd', 'x'} is a to c, and everything from x on.
 */
#pragma once

#include "worker/constraints/regular/values.h"

/* Each operation is a truth table, whose bit (in_first + 2 * in_second) is the result. */
typedef enum {
    SET_UNION = 0xE,
    SET_INTERSECTION = 0x8,
    SET_UNION_WITH_OTHERS = 0xB, /* The first set, and all that the second lacks. */
    SET_COMPLEMENT = 0x5,        /* All that the first set lacks. */
} SetOperation;

/* A set that can be changed. A zeroed set is empty. */
typedef struct {
    ValueList bounds;
    ValueList spare;
} CodeSet;

/* Replaces `set` with the result of an operation on it and `other`. */
void code_set_apply(Workspace *workspace, CodeSet *set, SetOperation operation, Values other);
