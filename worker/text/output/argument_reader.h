/*
 * Turns one call's arguments into JSON as they come. The frame has seen to it that they are valid,
 * so nothing is checked here. Numbers are copied, and keep their digits.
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

/* It starts with only the first two fields set. */
typedef struct {
    const ReplySyntax *syntax;
    size_t tool;

    ArgumentPlace place;
    JsonNesting nesting;
    bool has_members; /* These four are for XML. */
    Buffer key;
    Buffer value;
    Buffer written;  /* The arguments' JSON so far. */
    Buffer brackets; /* For Gemma: those that are open. */
} ArgumentReader;

/* Reads a little of the text, which is not empty, and appends to `json`. */
Status argument_reader_step(ArgumentReader *reader, Cursor *cursor, Buffer *json);

/* Appends what it holds back, where the answer is cut off. */
Status argument_reader_flush(ArgumentReader *reader, Buffer *json);

void argument_reader_free(ArgumentReader *reader);
