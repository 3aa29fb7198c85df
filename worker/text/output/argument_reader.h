/*
 * Converts one tool call's arguments to JSON as they are generated. The answer's constraint has
 * already made them valid, so nothing is checked here. Numbers are copied, and keep their digits.
 */
#pragma once

#include "worker/text/output/json_nesting.h"
#include "worker/text/output/reply_syntax.h"

typedef enum {
    BEFORE_ARGUMENTS,
    BETWEEN_VALUES,
    BEFORE_KEY,
    IN_KEY,
    IN_STRING,
    IN_JSON_VALUE,
    IN_UNDECIDED_VALUE, /* XML writes the string "5" and the number 5 alike. */
    AFTER_ARGUMENTS,
} ArgumentPlace;

/* Set the first two fields, and zero the rest. */
typedef struct {
    const ReplySyntax *syntax;
    size_t tool;

    ArgumentPlace place;
    JsonNesting nesting;
    bool has_members; /* Only XML uses this field and the next three. */
    Buffer key;
    Buffer value;
    Buffer written;  /* The arguments' JSON so far. */
    Buffer brackets; /* The stack of open brackets, in Gemma's notation. */
} ArgumentReader;

/* Reads one byte or marker, if it can, and appends to `json`. The cursor must have text left. */
Status argument_reader_step(ArgumentReader *reader, Cursor *cursor, Buffer *json);

/* Appends any value that is still held back. Call this when the answer ends. */
Status argument_reader_flush(ArgumentReader *reader, Buffer *json);

void argument_reader_free(ArgumentReader *reader);
