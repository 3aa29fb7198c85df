/*
 * Jinja, with the settings that transformers has for chat templates.
 *
 *   source -> lexer -> parser -> resolve -> interpreter -> builtins -> operators -> values
 *
 * A template gives Python's text, or fails where Python raises, or is refused by name for what we
 * lack. Variables are data, and are never parsed.
 */
#pragma once

#include "common/json/json.h"
#include "worker/text/jinja/writing.h"

#define MAX_TEMPLATE_SIZE MEBIBYTE

Status jinja_check_source(Text source);

/* Fails for a template that Jinja cannot parse, and not for one that only uses what we lack. */
Status jinja_check_syntax(Text source);

/* What a template's variables do not say of themselves. */
typedef struct {
    Buffer trusted; /* Of Text: the parts of their strings that are as trusted as the template. */
    const json_t *long_numbers; /* The table of long_numbers.h, or NULL. */
} VariableNotes;

/* Appends to `output`. `variables` is an object, and `notes` may be NULL. */
Status jinja_render(Text source, const json_t *variables, const VariableNotes *notes,
                    Writing *output);
