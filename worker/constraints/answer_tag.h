/*
 * A whole answer's grammar, as one of XGrammar's structural tags: JSON that joins fixed text, free
 * text and schemas. These take the JSON that they are given, and give NULL for no memory.
 */
#pragma once

#include "loader/json.h"
#include "worker/text/reply_syntax.h"

json_t *tag_of_text(Text text);

/* The schema is a narrowed one. */
json_t *tag_of_schema(json_t *schema);

/* `schemas` has one for the arguments of each of the syntax's tools. */
json_t *tag_of_calls(const ReplySyntax *syntax, json_t *schemas);

/* Either the one or the other. */
json_t *tag_of_either(json_t *first, json_t *second);

/* Free text, which calls may follow. */
json_t *tag_of_text_and_calls(const ReplySyntax *syntax, json_t *calls);

/* Puts before an answer whatever reasoning the syntax allows. */
json_t *tag_after_reasoning(const ReplySyntax *syntax, json_t *answer, bool is_free_text);
