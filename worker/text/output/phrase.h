/*
 * A phrase is fixed text of an answer, with wildcards in it. The parser matches phrases, and the
 * answer's frame is built from the same ones, so the two agree.
 */
#pragma once

#include "common/buffer.h"

/* A marker that is a special token has MARKER_ESCAPE before it. */
typedef struct {
    char text[64];
} Phrase;

/* Each wildcard is one byte of a phrase. */
#define ANY_SPACES "\x02"
#define ANY_ID "\x03"
#define ANY_ARGUMENTS_KEY "\x04"
#define ANY_EXTRAS "\x05"        /* The members "type" and "id" of a call, or one of them. */
#define ANY_EXTRAS_BEFORE "\x06" /* Those and a comma, or nothing. */
#define ANY_EXTRAS_AFTER "\x07"  /* A comma and those, or nothing. */
#define ANY_TOOL_NAME "\x08"     /* This one is no Wildcard, since each request has its own. */

/* The parts of a call in JSON. */
#define JSON_COLON ANY_SPACES ":" ANY_SPACES
#define JSON_COMMA ANY_SPACES "," ANY_SPACES
#define JSON_CALL_START "{" ANY_SPACES ANY_EXTRAS_BEFORE
#define JSON_NAME_KEY "\"name\"" JSON_COLON "\""
#define JSON_NEXT_KEY JSON_COMMA ANY_EXTRAS_BEFORE
#define JSON_CALL_END ANY_EXTRAS_AFTER ANY_SPACES "}"

enum {
    MAX_WILDCARD_CHOICES = 4
};

/* A wildcard stands for a run of certain bytes, or else for one of several phrases. */
typedef struct {
    const char *bytes;
    size_t least;
    size_t most;
    const char *choices[MAX_WILDCARD_CHOICES]; /* The first that matches counts. */
} Wildcard;

/* NULL if the byte is none. */
const Wildcard *wildcard_of(char byte);
size_t wildcard_choice_count(const Wildcard *wildcard);

/* The size of the phrase's start that has no wildcard and no ANY_TOOL_NAME. */
size_t phrase_fixed_size(const char *phrase);

/* The text that is still to be parsed. */
typedef struct {
    Text rest;
    bool is_last;   /* No more text will come. */
    bool must_wait; /* The text ends within a phrase, so parsing cannot go on yet. */
} Cursor;

/* Whether the text starts with the phrase. `names` are the tools', each with a NUL. */
bool cursor_is_at(Cursor *cursor, const char *phrase, Text names);

/* The same for a phrase without a name, which is then taken off the text. */
bool cursor_take(Cursor *cursor, const char *phrase);

/* The text is not empty. */
char cursor_take_byte(Cursor *cursor);

/* Takes one byte, and then all that come before the next of `stops`. */
Text cursor_take_run(Cursor *cursor, const char *stops);
