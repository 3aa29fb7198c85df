/* Defines the states and edges of a deterministic automaton, for drafts and finished ones alike. */
#pragma once

#include "worker/constraints/regular/syntax/alphabet.h"

/* The symbols from `first` to `last` lead to `target`. */
typedef struct {
    uint32_t first;
    uint32_t last;
    uint32_t target;
} Edge;

/* A state's edges are in the order of their symbols, and follow those of the state before. */
typedef struct {
    uint32_t first_edge;
    uint32_t end_edge;
    /* The fewest characters to an accepting state, so zero if this one accepts. */
    uint32_t distance;
} State;

typedef struct {
    Alphabet alphabet;
    State *states;
    Edge *edges;
    uint32_t state_count;
    uint32_t edge_count;
} Graph;

/* The state that a symbol leads to, or NO_STATE. */
static inline uint32_t follow_edges(const Edge *edges, State state, uint32_t symbol)
{
    for (uint32_t low = state.first_edge, high = state.end_edge; low < high;) {
        uint32_t middle = (low + high) / 2;

        if (symbol < edges[middle].first) {
            high = middle;
        } else if (symbol > edges[middle].last) {
            low = middle + 1;
        } else {
            return edges[middle].target;
        }
    }
    return NO_STATE;
}

static inline uint32_t graph_follow(const Graph *graph, uint32_t state, uint32_t symbol)
{
    return follow_edges(graph->edges, graph->states[state], symbol);
}
