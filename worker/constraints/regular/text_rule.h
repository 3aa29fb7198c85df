/*
 * A set of strings: those that an automaton accepts, and whose length is within bounds. A reader
 * keeps the automaton's state and the length so far, and asks whether a string can still be
 * finished. Lengths count code points. NULL stands for the empty set, and the functions that make
 * a rule accept it.
 */
#pragma once

#include "worker/constraints/regular/automaton.h"

#define UNBOUNDED UINT32_MAX

enum {
    MAX_LEAST_LENGTH = 1000000, /* A greater `least` fails with UNIMPLEMENTED. */
    EXACT_COUNT = 2048,         /* See text_rule_count. */
};

typedef struct LengthTable LengthTable;

typedef struct {
    const Automaton *automaton;
    uint32_t least;
    uint32_t most; /* It may be UNBOUNDED. */

    /* Wherever a string can be finished, that can be done in infinitely many ways. */
    bool is_endless;

    /*
     * Once a text has this length, only `most` matters: it can be finished exactly if its length
     * plus its state's distance is at most that. It is zero for an automaton with one state.
     */
    uint32_t settled_length;

    const LengthTable *table; /* This decides for shorter texts. */
} TextRule;

/* Where a reader is in a string. Zeroed, it is at the start. */
typedef struct {
    uint32_t state;
    uint32_t length;
} TextPlace;

const TextRule *text_rule_create(Workspace *workspace, const Automaton *automaton, uint32_t least,
                                 uint32_t most);
const TextRule *text_rule_intersect(Workspace *workspace, const TextRule *first,
                                    const TextRule *second);

/* Reads a character. False means that no string of the rule goes on so. */
bool text_rule_read(const TextRule *rule, TextPlace *place, uint32_t code_point);

/* Whether text_rule_read would succeed for some character of the range. */
bool text_rule_can_read(const TextRule *rule, TextPlace place, Range range);

/* Whether some string of the rule goes on from here, or ends here. */
bool text_rule_can_finish(const TextRule *rule, TextPlace place);

/* Whether the string may end here. */
bool text_rule_accepts(const TextRule *rule, TextPlace place);

/* The text is valid UTF-8. */
bool text_rule_matches(const TextRule *rule, Text text);

/*
 * The number of ways to finish the string with a next character in the range, or `most` if that is
 * less. It allocates nothing, and is quick where there are many ways or `most` is small.
 * Its stack is bounded, so a result over EXACT_COUNT may be too low if the rule branches widely at
 * many places in a row. It is never too high.
 */
size_t text_rule_count(const TextRule *rule, TextPlace place, Range range, size_t most);
