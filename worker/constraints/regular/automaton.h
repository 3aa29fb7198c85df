/*
 * A deterministic finite automaton over Unicode's scalar values, which leave out the surrogates.
 * It is minimal, and an accepting state can be reached from each of its states. State 0 is the
 * start. An automaton never changes, so threads may share it. NULL stands for the empty language.
 */
#pragma once

#include "common/digest.h"
#include "worker/constraints/workspace.h"

#define LAST_CODE_POINT 0x10FFFF
#define NO_STATE UINT32_MAX

/* The code points from `first` to `last`, both included. */
typedef struct {
    uint32_t first;
    uint32_t last;
} Range;

#define ALL_CHARACTERS ((Range){0, LAST_CODE_POINT})

typedef struct Automaton Automaton;

const Automaton *automaton_of_any_text(void);

/* Accepts exactly the given words, which are valid UTF-8 and in any order. */
const Automaton *automaton_of_words(Workspace *workspace, const Text *words, size_t count);

/* An automaton that is passed to these two functions may be NULL. */
const Automaton *automaton_intersect(Workspace *workspace, const Automaton *first,
                                     const Automaton *second);
const Automaton *automaton_complement(Workspace *workspace, const Automaton *automaton);

/* Returns the state after a character, or NO_STATE if no text of the language continues with it. */
uint32_t automaton_next(const Automaton *automaton, uint32_t state, uint32_t code_point);

/* Returns the fewest characters that lead to an accepting state. Accepting states have zero. */
uint32_t automaton_distance(const Automaton *automaton, uint32_t state);

/* Returns the least distance among the states that the range leads to, or UINT32_MAX for none. */
uint32_t automaton_distance_after(const Automaton *automaton, uint32_t state, Range range);

/* Automata with equal digests have the same states and edges. */
const Digest *automaton_digest(const Automaton *automaton);
