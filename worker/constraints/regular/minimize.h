/* Finds the equivalent states of a deterministic automaton. */
#pragma once

#include "worker/constraints/regular/graph.h"

/* The distance of a state that leads to no accepting one. */
#define NO_DISTANCE UINT32_MAX

/*
 * Returns the number of each state's block, in scratch memory. States share a block if they accept
 * the same texts. Also computes each state's `distance`, which on entry must be 0 for an accepting
 * state and NO_DISTANCE for any other.
 */
const uint32_t *minimize(Workspace *workspace, Graph *graph);
