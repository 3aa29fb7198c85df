/* A grammar as the engine's Constraint. */
#pragma once

#include "worker/constraints/grammars.h"
#include "worker/engine/constraint.h"
#include "worker/text/reply_syntax.h"

typedef struct {
    Constraint table; /* First, so that a pointer to it is also ours. */
    const Grammar *grammar;
    const ReplySyntax *syntax; /* It says which markers may come. */
} GrammarConstraint;

/* The table's `start`. */
Status guide_start(const Constraint *constraint, Guide **guide);
