/*
 * A text rule is a set of strings: those that an automaton accepts, and whose length is within
 * bounds. A reader keeps the automaton's state and the length so far, and asks whether a string can
 * still be finished. Lengths count code points. NULL stands for the empty set, and may be passed to
 * the functions that make a rule.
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
    uint32_t most; /* The maximum length may be UNBOUNDED. */

    /* Every prefix that can be finished can be finished in infinitely many ways. */
    bool is_endless;

    /*
     * From this length on, `least` no longer matters: a text can be finished exactly if its length
     * plus its state's distance is at most `most`. An automaton with one state has zero here.
     */
    uint32_t settled_length;

    const LengthTable *table; /* The table says whether a shorter text can be finished. */
} TextRule;

/* A reader's place in a string. A zeroed TextPlace is the start. */
typedef struct {
    uint32_t state;
    uint32_t length;
} TextPlace;

const TextRule *text_rule_create(Workspace *workspace, const Automaton *automaton, uint32_t least,
                                 uint32_t most);
const TextRule *text_rule_intersect(Workspace *workspace, const TextRule *first,
                                    const TextRule *second);

/* Reads a character. Returns false if no string of the rule continues with it. */
bool text_rule_read(const TextRule *rule, TextPlace *place, uint32_t code_point);

/* Whether text_rule_read would succeed for some character of the range. */
bool text_rule_can_read(const TextRule *rule, TextPlace place, Range range);

/* Whether some string of the rule goes on from here, or ends here. */
bool text_rule_can_finish(const TextRule *rule, TextPlace place);

/* Whether the string may end here. */
bool text_rule_accepts(const TextRule *rule, TextPlace place);

/* Whether the rule has this text, which must be valid UTF-8. */
bool text_rule_matches(const TextRule *rule, Text text);

/*
 * Counts the ways to finish the string whose next character is in the range, up to `most`. This
 * allocates nothing, and is quick where there are many ways or `most` is small. Its stack is
 * bounded, so a result over EXACT_COUNT may be too low if the rule branches widely at many places
 * in a row. The result is never too high.
 */
size_t text_rule_count(const TextRule *rule, TextPlace place, Range range, size_t most);
