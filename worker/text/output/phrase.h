/*
 * A phrase is a fixed piece of an answer's text, with wildcards in it. The parser matches phrases,
 * and the answer's constraint is built from the same ones, so the two agree.
 */
#pragma once

#include "common/buffer.h"

/* In a phrase, a marker that is a special token has MARKER_ESCAPE before it. */
typedef struct {
    char text[64];
} Phrase;

/* Each wildcard is one byte of a phrase. */
#define ANY_SPACES "\x02"
#define ANY_ID "\x03"
#define ANY_ARGUMENTS_KEY "\x04"
#define ANY_EXTRAS "\x05"        /* The members "type" and "id" of a call, or one of them. */
#define ANY_EXTRAS_BEFORE "\x06" /* ANY_EXTRAS and a comma, or nothing. */
#define ANY_EXTRAS_AFTER "\x07"  /* A comma and ANY_EXTRAS, or nothing. */
#define ANY_TOOL_NAME "\x08"     /* Tool names differ by request, so this has no Wildcard entry. */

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
    const char *choices[MAX_WILDCARD_CHOICES]; /* The first choice that matches is taken. */
} Wildcard;

/* Returns the wildcard that a byte of a phrase stands for, or NULL for an ordinary byte. */
const Wildcard *wildcard_of(char byte);
size_t wildcard_choice_count(const Wildcard *wildcard);

/* Returns how many bytes of the phrase come before its first wildcard or ANY_TOOL_NAME. */
size_t phrase_fixed_size(const char *phrase);

/* The text that is still to be parsed. */
typedef struct {
    Text rest;
    bool is_last;   /* No more text will come. */
    bool must_wait; /* The text ends within a phrase, so parsing cannot go on yet. */
} Cursor;

/*
 * Whether the text starts with the phrase. Sets `must_wait` if only more text can tell. `names`
 * holds the tools' names, each followed by a NUL.
 */
bool cursor_is_at(Cursor *cursor, const char *phrase, Text names);

/* Like cursor_is_at for a phrase without ANY_TOOL_NAME, but also takes a match off the text. */
bool cursor_take(Cursor *cursor, const char *phrase);

/* Takes one byte. The cursor must have text left. */
char cursor_take_byte(Cursor *cursor);

/* Takes one byte, and then every byte up to the next one that is in `stops`. */
Text cursor_take_run(Cursor *cursor, const char *stops);
