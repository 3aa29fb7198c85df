/*
 * Rewrites a caller's regular expression in the few constructs that XGrammar takes at their word.
 * It would pass over others, such as a lookahead, so those are refused here.
 *
 * The syntax is ECMAScript's. Where Python reads it differently, a match suits both.
 */
#pragma once

#include "common/buffer.h"

enum {
    MAX_REPEAT_COUNT = 10000, /* Of any "at least so many", also in a schema. */
    MAX_COUNTED = 1000000,    /* A greater "at most so many" becomes this. */
};

/* In characters. The most may be infinite. */
typedef struct {
    double least;
    double most;
} Lengths;

/* Both append. A refusal's message goes on from the pattern's name, as in "has a lookahead". */

/* For a whole text. */
Status pattern_rewrite(Text pattern, Buffer *regex);

/* For what stands between the quotes of a JSON string, which must also have these lengths. */
Status pattern_rewrite_for_json(Text pattern, Lengths lengths, Buffer *regex);
