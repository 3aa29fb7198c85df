/* Python's view of valid UTF-8: a string is made of characters. */
#pragma once

#include "common/buffer.h"

/* What it costs a rendering to decode a character and look up its properties. */
#define CHARACTER_COST 8

size_t count_characters(Text text);

/* The first `count` characters, and what follows them. */
Text first_characters(Text text, size_t count);
Text skip_characters(Text text, size_t count);

/* Each removes a character from a text that is not empty, and gives its code point. */
int32_t take_first(Text *text);
int32_t take_last(Text *text);

/* What str.isspace and str.isprintable accept. */
bool is_space(int32_t character);
bool is_printable(int32_t character);

/* Python's lstrip and rstrip. A NULL `set` is white space. */
Text strip_start(Text text, const Text *set);
Text strip_end(Text text, const Text *set);

/* Removes the first line, as str.splitlines sees lines, and gives it. */
Text take_line(Text *text, bool keeps_end);

/* Whether the text is this string. */
bool is_spelled(Text text, const char *spelling);

/* Whether the text is one of these words, which have spaces between them. */
bool is_among(Text text, const char *words);
