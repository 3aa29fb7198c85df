/* What a finished automaton is made of. Only this folder looks inside one. */
#pragma once

#include "worker/constraints/regular/graph.h"

enum {
    ASCII_COUNT = 128
};

struct Automaton {
    /* A row for each state gives its target for each ASCII symbol. Large automata have none. */
    const uint32_t *ascii_targets;
    uint32_t ascii_symbol_count;
    uint8_t ascii_symbols[ASCII_COUNT];

    Graph graph;
    const uint32_t *characters_before; /* This counts the characters of all lower symbols. */
    Digest digest;
};

/* Copies a graph that is already minimal and canonically numbered into kept memory. */
const Automaton *automaton_keep(Workspace *workspace, const Graph *graph);

uint32_t automaton_step_slowly(const Automaton *automaton, uint32_t state, uint32_t code_point);

/* This is automaton_next, inline. */
static inline uint32_t automaton_step(const Automaton *automaton, uint32_t state,
                                      uint32_t code_point)
{
    if (code_point >= ASCII_COUNT || automaton->ascii_targets == NULL) {
        return automaton_step_slowly(automaton, state, code_point);
    }
    return automaton->ascii_targets[state * automaton->ascii_symbol_count +
                                    automaton->ascii_symbols[code_point]];
}

/* Goes through the states that the characters of a range lead to. A target may come again. */
typedef struct {
    uint32_t target;
    uint32_t character_count; /* So many characters make this move. */

    const Automaton *automaton;
    uint32_t state;
    Range range;
    uint32_t next; /* The next edge if the range has every character, or else the next interval. */
} Moves;

/* Call moves_next for the first move too. It is false if none is left. */
Moves moves_start(const Automaton *automaton, uint32_t state, Range range);
bool moves_next(Moves *moves);
