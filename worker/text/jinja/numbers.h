/* Python's spelling of numbers, in both directions. */
#pragma once

#include "worker/text/jinja/values.h"

/* What one conversion between a float and its digits costs a rendering. */
#define FLOAT_COST 256

/* Writes a float as repr does, with the fewest digits that parse back to the same float. */
void append_float(Jinja *jinja, Writing *output, double number);
void append_integer(Jinja *jinja, Writing *output, int64_t number);

/* Returns the size of the text's leading digits, which may have single underscores between them. */
size_t span_digits(Text text, int base);

/* Returns 16 for a text that starts with "0x", 8 for "0o", 2 for "0b", and otherwise 0. */
int base_of_prefix(Text text);

/* Python's int(text, base) and float(text). They return NULL if the text is not such a number. */
const Value *parse_integer(Jinja *jinja, Text text, int base);
const Value *parse_float(Jinja *jinja, Text text);

/* Python's int(number). */
const Value *truncate_float(Jinja *jinja, double number);

const Value *refuse_large_integer(Jinja *jinja);
