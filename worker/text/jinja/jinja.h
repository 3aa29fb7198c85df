/*
 * Renders Jinja, with the settings that transformers uses for chat templates.
 *
 *   source -> lexer -> parser -> resolve -> interpreter -> builtins -> operators -> values
 *
 * A template either renders the same text as in Python, or fails where Python raises an error, or
 * is refused with the name of the unsupported feature. Variables are data, and are never parsed.
 */
#pragma once

#include "common/json/json.h"
#include "worker/text/jinja/writing.h"

#define MAX_TEMPLATE_SIZE MEBIBYTE

Status jinja_check_source(Text source);

/* Fails if Jinja could not parse the template. Using an unsupported feature is not a failure. */
Status jinja_check_syntax(Text source);

/* Facts about a template's variables that their JSON cannot hold. */
typedef struct {
    /* Holds a Text for each part of the variables' strings that is trusted (see writing.h). */
    Buffer trusted;

    const json_t *long_numbers; /* The table of long_numbers.h, or NULL. */
} VariableNotes;

/* Appends to `output`. `variables` is an object, and `notes` may be NULL. */
Status jinja_render(Text source, const json_t *variables, const VariableNotes *notes,
                    Writing *output);
