/* How each family of models writes its tool calls. */
#pragma once

#include "worker/text/output/markers.h"

enum {
    MAX_WRAPPINGS = 2,
    MAX_HINTS = 2,

    /* A call's id has nine letters and digits, because Mistral's templates accept no other kind. */
    CALL_ID_SIZE = 9,
};

#define CALL_ID_ALPHABET "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"

/*
 * An answer's calls are:  opening CALL [between CALL]... closing
 *
 * In these three texts, a space or a newline is what the family writes, and any whitespace or none
 * may stand in its place. A tilde is such a place where the family writes nothing.
 */
typedef struct {
    const char *opening;
    const char *between; /* `between` is NULL if an answer can have only one call. */
    const char *closing;
} Wrapping;

typedef enum {
    CALL_JSON,  /* {"name": "f", "arguments": {"a": "x", "n": 1}}, in any order and spacing */
    CALL_NAMED, /* The name stands in fixed text, and {"a": "x", "n": 1} follows. */
    CALL_XML,   /* Like CALL_NAMED, with <parameter=a>\nx\n</parameter>\n for each argument. */
    CALL_GEMMA, /* Like CALL_NAMED, with {a:<|"|>x<|"|>,n:1}. */
} CallStyle;

typedef struct {
    const char *name;  /* The value of --tool-call-parser. */
    const char *alias; /* Another name that vLLM has for it, or NULL. */

    /* Any of the wrappings is parsed, and the first is written. An unused one has no `opening`. */
    Wrapping wrappings[MAX_WRAPPINGS];

    CallStyle style;

    /*
     * A call is one of Harmony's messages, whose header has many forms (see channels.h). Its texts
     * here are only the form that the worker writes.
     */
    bool is_message;

    /* CALL_JSON writes this key, but parses both "arguments" and "parameters". */
    const char *arguments_key;

    /* In the other styles, a call is:  before_name NAME after_name ARGUMENTS after_arguments */
    const char *before_name;
    const char *after_name;
    const char *after_arguments;

    /* If this is not NULL, it and an id may stand between NAME and after_name. */
    const char *before_id;

    /* A template or a vocabulary that contains one of these markers belongs to the family. */
    const char *hints[MAX_HINTS];
} CallFormat;

/* The table ends with an entry without a name. Its first entry is the default format. */
extern const CallFormat call_formats[];

Status call_format_find(const char *name, const CallFormat **format);

/*
 * Returns the format that a template must be used with, or NULL if probing has to find it.
 * `wanted` is the format from --tool-call-parser, or NULL. Harmony's calls are part of its
 * channels, so they go with every template that has those, and with no other.
 */
const CallFormat *call_format_settled(Text source, const CallFormat *wanted);

/*
 * Returns the format that a rendered chat uses, or NULL. The rendering should contain a call to the
 * tool `name`, or instructions with an example of a call.
 */
const CallFormat *call_format_of_rendering(Text rendering, const char *name);

/*
 * Guesses the format of a template that shows no call, from the markers in its source, or else from
 * the vocabulary's added tokens. Returns NULL if neither has any. `vocabulary` may be NULL.
 */
const CallFormat *call_format_of_family(Text source, const Vocabulary *vocabulary);

#define XML_KEY_START "<parameter="
#define XML_KEY_END ">\n"
#define XML_VALUE_END "</parameter>"
#define GEMMA_QUOTE "<|\"|>"
