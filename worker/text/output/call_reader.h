/*
 * Parses an answer's tool calls, from their trigger (see reply_syntax.h) to the end. The answer's
 * constraint has already made them valid, so this picks out the names and the arguments, and skips
 * the rest.
 */
#pragma once

#include "worker/text/output/argument_reader.h"

typedef enum {
    BETWEEN_CALLS,
    IN_NAME,
    IN_ID,       /* The model's own id for the call is skipped. */
    IN_ENVELOPE, /* The envelope is CALL_JSON's outer object, around the arguments. */
    IN_ARGUMENTS,
} CallPlace;

/* Set `syntax`, and zero the rest. */
typedef struct {
    const ReplySyntax *syntax;

    /* These fields are the results. Arguments that come before their name wait in `json`. */
    size_t named_count; /* Counts the calls whose name has been read. */
    const char *name;   /* The current call's name, or NULL until it has been read. */
    Buffer json;        /* New JSON of the call's arguments, which the caller removes. */

    CallPlace place;
    Buffer word; /* Collects a tool's name, or a string of the envelope. */
    JsonNesting envelope;
    bool is_at_value;
    bool is_at_name; /* The envelope's last key was "name". */
    ArgumentReader arguments;
} CallReader;

/* Starts the reader at the arguments of a call to this tool. `name` stays NULL if there is none. */
void call_reader_start_at_arguments(CallReader *reader, const ReplySyntax *syntax, Text tool);

/* Takes one small step through the text. The cursor must have text left. */
Status call_reader_step(CallReader *reader, Cursor *cursor);

/* Whether the current call has its name and all its arguments. */
bool call_reader_has_whole_call(const CallReader *reader);

void call_reader_free(CallReader *reader);
