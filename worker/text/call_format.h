/* How each family of models writes its tool calls. */
#pragma once

#include "common/buffer.h"

enum {
    MAX_OPENINGS = 2
};

/*
 * An answer's calls are:  opening NAME middle ARGUMENTS [between NAME middle ARGUMENTS]... closing
 *
 * ARGUMENTS is a JSON object. Nothing follows the closing.
 */
typedef struct {
    const char *name;                   /* For --tool-call-parser. */
    const char *openings[MAX_OPENINGS]; /* Any one of them. The second may be NULL. */
    const char *middle;
    const char *between; /* NULL if an answer has only one call. */
    const char *closing;
} CallFormat;

/* It ends with an entry that has no name. The first also serves models that have no format. */
extern const CallFormat call_formats[];

Status call_format_find(const char *name, const CallFormat **format);

#define REASONING_START "<think>"
#define REASONING_END "</think>"

/* The marker that `text` starts with, or an empty text. A marker may be a special token. */
Text marker_at(Text text);
