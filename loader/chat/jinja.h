/*
 * Jinja, with the settings that transformers has for chat templates.
 *
 *   source -> lexer -> parser -> resolve -> interpreter -> builtins -> operators -> values
 *
 * A template gives Python's text, or fails where Python raises, or is refused by name for what we
 * lack. Variables are data, and are never parsed.
 */
#pragma once

#include "loader/chat/writing.h"
#include "loader/json.h"

#define MAX_TEMPLATE_SIZE MEBIBYTE

Status jinja_check_source(Text source);

/* Fails for a template that Jinja cannot parse, and not for one that only uses what we lack. */
Status jinja_check_syntax(Text source);

/*
 * Appends to `output`. `variables` is an object. `trusted` is NULL, or a list of the strings within
 * it that are as trusted as the template.
 */
Status jinja_render(Text source, const json_t *variables, const json_t *trusted, Writing *output);
