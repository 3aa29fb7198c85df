/* Python's spelling of numbers, in both directions. */
#pragma once

#include "worker/text/jinja/values.h"

/* What one conversion between a float and its digits costs a rendering. */
#define FLOAT_COST 256

/* As repr does: with the fewest digits that give the float back. */
void append_float(Jinja *jinja, Writing *output, double number);
void append_integer(Jinja *jinja, Writing *output, int64_t number);

/* The size of the digits at the start of the text, which may have single underscores between. */
size_t span_digits(Text text, int base);

/* 16 for a text that starts with "0x", 8 for "0o", 2 for "0b", and otherwise 0. */
int base_of_prefix(Text text);

/* int(text, base) and float(text). NULL if the text is no such number. */
const Value *parse_integer(Jinja *jinja, Text text, int base);
const Value *parse_float(Jinja *jinja, Text text);

/* int(number) */
const Value *truncate_float(Jinja *jinja, double number);

const Value *refuse_large_integer(Jinja *jinja);
