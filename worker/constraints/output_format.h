/* What a caller wants the text of an answer to be. */
#pragma once

#include "worker/constraints/match/frame.h"

typedef enum {
    FORMAT_TEXT,    /* Anything. */
    FORMAT_SCHEMA,  /* JSON that is valid under a schema. */
    FORMAT_REGEX,   /* A match of the whole. */
    FORMAT_CHOICE,  /* One of a list of strings. */
    FORMAT_GRAMMAR, /* In EBNF or in Lark's syntax. */
} FormatKind;

/* Zeroed, it is any text. */
typedef struct {
    FormatKind kind;
    json_t *value;     /* Its own. */
    const char *field; /* What the request calls it. */
} OutputFormat;

/* Both fail if it has another format already. The second parses a schema, and adds one choice. */
Status output_format_set(OutputFormat *format, FormatKind kind, const char *field, json_t *value);
Status output_format_read(OutputFormat *format, FormatKind kind, const char *field, Text text);

void output_format_free(OutputFormat *format);

/* The format is not FORMAT_TEXT. A failure names its field. */
Status output_format_compile(const OutputFormat *format, Workspace *workspace, const Frame **frame);
