/*
 * Compiles a regular expression in ECMAScript's syntax into a TextRule. Python gives \d, \w and \s
 * more characters than ECMAScript does, so a rule has only the strings on which both languages
 * agree.
 *
 * The pattern is parsed into a tree (syntax/parser.h), whose repeat counts become bounds on the
 * length where they can (syntax/lift.h). The rest is determinized (determinize.h) and minimized
 * (draft.h).
 */
#pragma once

#include "worker/constraints/regular/text_rule.h"

typedef enum {
    MATCH_WHOLE,    /* The strings that the pattern matches from start to end. */
    MATCH_ANYWHERE, /* The strings in which a search finds it, as in JSON Schema. */
    MATCH_NOWHERE,  /* The strings in which a search does not find the pattern. */
} MatchMode;

/*
 * Returns NULL if no string qualifies. A pattern that cannot be compiled fails with UNIMPLEMENTED,
 * and with a message that is meant to follow the pattern's name, such as "has a backreference".
 */
const TextRule *pattern_compile(Workspace *workspace, Text pattern, MatchMode mode);

/* Compiles a pattern that has no text from a request, with MATCH_WHOLE, once for the process. */
const TextRule *pattern_constant(Workspace *workspace, Text pattern);
