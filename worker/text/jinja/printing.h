/* Values as text: Python's str, repr and json.dumps, and HTML escapes. */
#pragma once

#include "worker/text/jinja/values.h"

/* as_string and as_text give what `{{ value }}` prints. A string is returned as it is. */
const Value *as_string(Jinja *jinja, const Value *value);
Text as_text(Jinja *jinja, const Value *value);

const Value *as_repr(Jinja *jinja, const Value *value);

/* Escapes a value for HTML, and marks the result as markup. Markup is returned as it is. */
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
