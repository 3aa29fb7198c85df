/* Treats valid UTF-8 as Python treats a str: as a sequence of code points. */
#pragma once

#include "common/buffer.h"

/* The units of work that a template is charged for decoding and classifying one character. */
#define CHARACTER_COST 8

size_t count_characters(Text text);

/* These return the first `count` characters, and the text that follows those. */
Text first_characters(Text text, size_t count);
Text skip_characters(Text text, size_t count);

/* Each removes a character from a text, which must not be empty, and returns its code point. */
int32_t take_first(Text *text);
int32_t take_last(Text *text);

/* These accept the same characters as str.isspace and str.isprintable. */
bool is_space(int32_t character);
bool is_printable(int32_t character);

/* Python's lstrip and rstrip. A NULL `set` is white space. */
Text strip_start(Text text, const Text *set);
Text strip_end(Text text, const Text *set);

/* Removes and returns the first line. Lines end where they do for str.splitlines. */
Text take_line(Text *text, bool keeps_end);

/* Whether the text is this string. */
bool is_spelled(Text text, const char *spelling);

/* Whether the text is one of `words`, a list separated by spaces. */
bool is_among(Text text, const char *words);
