/*
 * A number rule is a set of numbers. It decides whether the start of a JSON number can still become
 * one of them.
 *
 * Every number here is given as JSON text, and its value counts exactly, in decimal. A number that
 * is written must also keep to the bounds once it is rounded to a double, as most callers will read
 * it. A rule never changes, so threads may share it. NULL stands for the empty set, and may be
 * passed to the functions that make a rule.
 *
 * No rule has a number above 1.7976931348623158e308 in size, or one with over 400 decimal places. A
 * rule that excludes the integers has no number from 1e15 up. spelling.h limits a number's length.
 * The functions that make a rule fail with UNIMPLEMENTED for a number that they cannot handle, with
 * a message that is meant to follow a keyword's name.
 */
#pragma once

#include "worker/constraints/workspace.h"

typedef struct NumberRule NumberRule;

typedef enum {
    AT_LEAST,
    MORE_THAN,
    AT_MOST,
    LESS_THAN,
} Comparison;

const NumberRule *number_rule_of_any(void);

/* Under this rule, and all that are narrowed from it, 100 is never written as 100.0 or 1e2. */
const NumberRule *number_rule_of_integers(void);

const NumberRule *number_rule_of_bound(Workspace *workspace, Comparison comparison, Text bound);

/* `step` is positive. */
const NumberRule *number_rule_of_multiples(Workspace *workspace, Text step);

/*
 * Makes the rule of some values. One given as plain digits must be written so. Others may have any
 * spelling.
 */
const NumberRule *number_rule_of_values(Workspace *workspace, const Text *values, size_t count);

/*
 * These two functions fail with UNIMPLEMENTED if matching the result could lead into a dead end.
 *
 * A rule drops a range in which no number can be written, such as that from over 1 to 1 + 1e-30. So
 * a subtraction leaves the numbers of such a range in `first`. Once they are rounded to doubles,
 * they are not in `second`.
 */
const NumberRule *number_rule_intersect(Workspace *workspace, const NumberRule *first,
                                        const NumberRule *second);
const NumberRule *number_rule_subtract(Workspace *workspace, const NumberRule *first,
                                       const NumberRule *second);

/*
 * Counts the different doubles that the rule's values round to, up to `most`. Unless there are many
 * more than `most`, they are counted one by one, so the caller must keep `most` modest.
 */
size_t number_rule_count(const NumberRule *rule, size_t most);

/* The values that are ruled out because an array with `uniqueItems` has them already. */
typedef struct {
    const Text *values;
    size_t count;
} TakenNumbers;

/* Whether some number of the rule that is not taken starts with these bytes, which may be none. */
bool number_rule_can_start(const NumberRule *rule, Text start, TakenNumbers taken);

/* Whether the bytes are a whole JSON number that is in the rule, and is not taken. */
bool number_rule_accepts(const NumberRule *rule, Text number, TakenNumbers taken);
