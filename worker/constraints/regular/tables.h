/* Defines the tables of a finished automaton. Only this folder looks inside an Automaton. */
#pragma once

#include "worker/constraints/regular/graph.h"

enum {
    ASCII_COUNT = 128
};

struct Automaton {
    /*
     * Has a row for each state, with its target for each ASCII symbol. A large automaton has NULL.
     */
    const uint32_t *ascii_targets;
    uint32_t ascii_symbol_count;
    uint8_t ascii_symbols[ASCII_COUNT];

    Graph graph;
    /* For each symbol, this counts the characters of all lower symbols. */
    const uint32_t *characters_before;
    Digest digest;
};

/* Copies a graph that is already minimal and canonically numbered into kept memory. */
const Automaton *automaton_keep(Workspace *workspace, const Graph *graph);

uint32_t automaton_step_slowly(const Automaton *automaton, uint32_t state, uint32_t code_point);

/* An inline version of automaton_next. */
static inline uint32_t automaton_step(const Automaton *automaton, uint32_t state,
                                      uint32_t code_point)
{
    if (code_point >= ASCII_COUNT || automaton->ascii_targets == NULL) {
        return automaton_step_slowly(automaton, state, code_point);
    }
    return automaton->ascii_targets[state * automaton->ascii_symbol_count +
                                    automaton->ascii_symbols[code_point]];
}

/* An iterator over the states that the characters of a range lead to. A target may come twice. */
typedef struct {
    uint32_t target;
    uint32_t character_count; /* The number of characters that make this move. */

    const Automaton *automaton;
    uint32_t state;
    Range range;
    uint32_t next; /* The next edge if the range has every character, or else the next interval. */
} Moves;

/* Starts before the first move. Each moves_next goes to a move, or returns false at the end. */
Moves moves_start(const Automaton *automaton, uint32_t state, Range range);
bool moves_next(Moves *moves);
