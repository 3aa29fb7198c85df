/* Finds the equivalent states of a deterministic automaton. */
#pragma once

#include "worker/constraints/regular/graph.h"

/* The distance of a state that leads to no accepting one. */
#define NO_DISTANCE UINT32_MAX

/*
 * Gives each state the number of its block, in scratch memory. States share a block if they accept
 * the same texts. It also fills in the distances, which must come as 0 or NO_DISTANCE.
 */
const uint32_t *minimize(Workspace *workspace, Graph *graph);
