/* Reads the parts of a regular expression that match one character: literals, escapes, classes. */
#pragma once

#include "worker/constraints/regular/syntax/code_set.h"
#include "worker/constraints/regular/syntax/scanner.h"

/* What to do with the characters on which ECMAScript and Python disagree, such as é for \w. */
typedef enum {
    READING_NARROW, /* A set has a character if both languages say so. */
    READING_WIDE,   /* A set has a character if either language says so. */
} Reading;

/* A zeroed reader is ready for use, and reuses its scratch memory from one set to the next. */
typedef struct {
    CodeSet ecmascript;
    CodeSet python;
    CodeSet operand;
    bool has_read_empty_class;
} CharacterReader;

/* Reads one literal, escape, class or dot. Returns an inversion list, valid until the next call. */
Values read_character_set(CharacterReader *reader, Scanner *scanner, Reading reading);
