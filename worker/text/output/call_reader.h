/*
 * Reads an answer's calls, from the trigger to the end. The frame has seen to it that they are
 * valid, so this picks out the names and the arguments, and passes over the rest.
 */
#pragma once

#include "worker/text/output/argument_reader.h"

typedef enum {
    BETWEEN_CALLS,
    IN_NAME,
    IN_ENVELOPE, /* In the object of CALL_JSON, around the arguments. */
    IN_ARGUMENTS,
} CallPlace;

/* It starts with only its syntax set. */
typedef struct {
    const ReplySyntax *syntax;

    /* What it has found. Arguments that come before their name wait here. */
    size_t named_count; /* The calls whose name is known. */
    const char *name;   /* The current call's, or NULL. */
    Buffer json;        /* New text of its arguments, which the caller takes away. */

    CallPlace place;
    Buffer word; /* A name, or a string of the envelope. */
    JsonNesting envelope;
    bool is_at_value;
    bool is_at_name; /* The envelope's last key was "name". */
    ArgumentReader arguments;
} CallReader;

/* Reads a little of the text, which is not empty. */
Status call_reader_step(CallReader *reader, Cursor *cursor);

/* Whether the current call has its name and all its arguments. */
bool call_reader_has_whole_call(const CallReader *reader);

void call_reader_free(CallReader *reader);
