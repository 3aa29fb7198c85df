/*
 * Jinja, with the settings that transformers has for chat templates.
 *
 *   source -> lexer -> parser -> resolve -> interpreter -> builtins -> operators -> values
 *
 * A template gives Python's text, or fails where Python raises, or is refused by name for what we
 * lack. Variables are data, and are never parsed.
 */
#pragma once

#include "loader/json.h"

#define MAX_TEMPLATE_SIZE MEBIBYTE

Status jinja_check_source(Text source);

/* Appends to `output`. `variables` is an object. */
Status jinja_render(Text source, const json_t *variables, Buffer *output);
