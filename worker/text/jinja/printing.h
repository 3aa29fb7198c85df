/* Values as text: Python's str, repr and json.dumps, and HTML escapes. */
#pragma once

#include "worker/text/jinja/values.h"

/* What printing the value gives. A string is itself. */
const Value *as_string(Jinja *jinja, const Value *value);
Text as_text(Jinja *jinja, const Value *value);

const Value *as_repr(Jinja *jinja, const Value *value);

/* Markup stays as it is. */
const Value *as_escaped(Jinja *jinja, const Value *value);

typedef struct {
    bool is_ascii;
    bool sorts_keys;
    bool has_lines;
    Text indent;
    Text item_separator;
    Text key_separator;
} JsonStyle;

const Value *as_json(Jinja *jinja, const Value *value, const JsonStyle *style);
