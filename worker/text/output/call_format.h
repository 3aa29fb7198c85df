/* How each family of models writes its tool calls. */
#pragma once

#include "worker/text/output/markers.h"

enum {
    MAX_WRAPPINGS = 2,
    MAX_HINTS = 2,
};

/*
 * An answer's calls are:  opening CALL [between CALL]... closing
 *
 * In these three texts, a space or a newline is what the family writes, and any whitespace or none
 * may stand in its place. A tilde is such a place where the family writes nothing.
 */
typedef struct {
    const char *opening;
    const char *between; /* NULL if an answer has only one call. */
    const char *closing;
} Wrapping;

typedef enum {
    CALL_JSON,  /* {"name": "f", "arguments": {"a": "x", "n": 1}}, in any order and spacing */
    CALL_NAMED, /* The name stands in fixed text, and {"a": "x", "n": 1} follows. */
    CALL_XML,   /* The same, with <parameter=a>\nx\n</parameter>\n for each argument. */
    CALL_GEMMA, /* The same, with {a:<|"|>x<|"|>,n:1}. */
} CallStyle;

typedef struct {
    const char *name;  /* For --tool-call-parser. */
    const char *alias; /* Another name that vLLM has for it, or NULL. */

    /* The first is the one that is written. An unused one has no opening. */
    Wrapping wrappings[MAX_WRAPPINGS];

    CallStyle style;
    const char *arguments_key; /* The key that CALL_JSON writes. It reads either. */

    /* In the other styles, a call is:  before_name NAME after_name ARGUMENTS after_arguments */
    const char *before_name;
    const char *after_name;
    const char *after_arguments;

    /* A template or a vocabulary that has one of these belongs to the family. */
    const char *hints[MAX_HINTS];
} CallFormat;

/* It ends with an entry that has no name. The first also serves models that have no format. */
extern const CallFormat call_formats[];

Status call_format_find(const char *name, const CallFormat **format);

/*
 * The format that a template's rendering shows, or NULL. The rendering has a call to the tool
 * `name`, or instructions with an example of a call.
 */
const CallFormat *call_format_of_rendering(Text rendering, const char *name);

/*
 * For a template that shows no call: the format of the family whose markers are in its source, or
 * else among the vocabulary's added tokens. NULL if there is none. `vocabulary` may be NULL.
 */
const CallFormat *call_format_of_family(Text source, const Vocabulary *vocabulary);

#define XML_KEY_START "<parameter="
#define XML_KEY_END ">\n"
#define XML_VALUE_END "</parameter>"
#define GEMMA_QUOTE "<|\"|>"
