/* Holds and compiles the format that a request demands of its answer's text. */
#pragma once

#include "worker/constraints/match/frame.h"

typedef enum {
    FORMAT_TEXT,    /* Any text is allowed. */
    FORMAT_SCHEMA,  /* The text is JSON that is valid under a schema. */
    FORMAT_REGEX,   /* The whole text matches a regular expression. */
    FORMAT_CHOICE,  /* The text is one of a list of strings. */
    FORMAT_GRAMMAR, /* The text follows a grammar in EBNF or in Lark's syntax. */
} FormatKind;

/* A zeroed OutputFormat allows any text. */
typedef struct {
    FormatKind kind;
    json_t *value; /* The format owns a reference to this schema, list or string. */
    /* The name of the request's field that set the format, for error messages. */
    const char *field;
} OutputFormat;

/* Sets the format, and takes a new reference to `value`. Fails if a format is set already. */
Status output_format_set(OutputFormat *format, FormatKind kind, const char *field, json_t *value);

/*
 * Sets the format from text, which is parsed as JSON if it is a schema. With FORMAT_CHOICE, each
 * call adds one choice. Any other second format fails.
 */
Status output_format_read(OutputFormat *format, FormatKind kind, const char *field, Text text);

void output_format_free(OutputFormat *format);

/* Compiles a format other than FORMAT_TEXT. A failure names the request's field. */
Status output_format_compile(const OutputFormat *format, Workspace *workspace, const Frame **frame);
