/*
 * Compiles a regular expression in ECMAScript's syntax. Python gives \d, \w and \s more characters
 * than ECMAScript does, so a rule has only the strings on which both languages agree.
 *
 * The pattern is parsed into a tree (parser.h), whose counts become lengths where they can
 * (lift.h). The rest is determinized (determinize.h) and minimized (draft.h).
 */
#pragma once

#include "worker/constraints/regular/text_rule.h"

typedef enum {
    MATCH_WHOLE,    /* The strings that the pattern matches from start to end. */
    MATCH_ANYWHERE, /* The strings in which a search finds it, as in JSON Schema. */
    MATCH_NOWHERE,  /* The strings in which a search does not find it. */
} MatchMode;

/*
 * What cannot be compiled fails with UNIMPLEMENTED, and a message that goes on from the pattern's
 * name, as in "has a backreference". NULL means that no string qualifies.
 */
const TextRule *pattern_compile(Workspace *workspace, Text pattern, MatchMode mode);

/* MATCH_WHOLE for a pattern that has no caller's text in it. It is compiled once in a process. */
const TextRule *pattern_constant(Workspace *workspace, Text pattern);
