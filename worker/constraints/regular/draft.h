/*
 * Builds a deterministic automaton state by state, in scratch memory. Until draft_finish, this
 * draft may have states that are equivalent, that cannot be reached, or that lead to no accepting
 * one.
 */
#pragma once

#include "worker/constraints/regular/graph.h"

enum {
    MAX_STATES = 50000
};

/* A zeroed draft is empty. */
typedef struct {
    LIST(State) states;
    LIST(Edge) edges;
} Draft;

void draft_add_state(Workspace *workspace, Draft *draft, bool accepts);

/*
 * Adds an edge to the last state. Edges must come in order of symbol. One to NO_STATE is dropped.
 */
void draft_add_edge(Workspace *workspace, Draft *draft, Edge edge);

/* Fails with UNIMPLEMENTED if `count` is over MAX_STATES. */
void check_state_count(Workspace *workspace, size_t count);

/* Makes the minimal, canonical automaton for the language from `start`, or NULL if it is empty. */
const Automaton *draft_finish(Workspace *workspace, Draft *draft, Alphabet alphabet,
                              uint32_t start);

/* Calls `build`, and frees the scratch memory that it has used, even if it fails. */
const void *build_in_scratch(Workspace *workspace,
                             const void *(*build)(Workspace *workspace, const void *input),
                             const void *input);
