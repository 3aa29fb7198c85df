/* UTF-8 validation, for text on its way in and out. */
#pragma once

#include "common/buffer.h"

#define UTF8_REPLACEMENT "\xEF\xBF\xBD"

typedef enum {
    UTF8_VALID,
    UTF8_INVALID,
    UTF8_INCOMPLETE, /* Valid so far, but the text ends in mid-character. */
} Utf8Kind;

typedef struct {
    Utf8Kind kind;
    size_t length; /* At least 1. For a bad character, the bytes that one U+FFFD replaces. */
} Utf8Character;

/* Classifies the first character of `text`, which is not empty. */
Utf8Character utf8_first(const char *text, size_t size);

/* The offset of the first bad character, or `size` if there is none. */
size_t utf8_valid_prefix(const char *text, size_t size);

/* Overwrites the bad bytes of a C string with question marks. */
void utf8_scrub(char *text);

/* Takes the byte-order mark off a text file's contents. Refuses UTF-16 and UTF-32 by name. */
Status skip_byte_order_mark(Text *text);
