/* Decodes the characters of an answer, which arrive a byte at a time. */
#pragma once

#include "worker/constraints/regular/text_rule.h"

typedef struct {
    enum {
        CHARACTER_INVALID,
        CHARACTER_PARTIAL,
        CHARACTER_WHOLE,
    } kind;

    /* The code points that a partial character can become. A whole one is `ranges[0].first`. */
    Range ranges[2];
    size_t range_count;
} Character;

/*
 * Decodes the bytes that have arrived so far of one character. With `is_json`, a backslash starts
 * an escape, and a quote or a control character is invalid.
 */
Character character_decode(Text bytes, bool is_json);

/*
 * Returns whether some string of the rule continues from `place` with this character, which may be
 * partial. Only a whole character advances `place`.
 */
bool character_read(const Character *character, const TextRule *rule, TextPlace *place);

static inline uint32_t utf8_size(uint32_t code_point)
{
    return 1U + (code_point >= 0x80) + (code_point >= 0x800) + (code_point >= 0x10000);
}

/* Writes a code point as UTF-8 into `bytes`, and returns that text. */
Text character_encode(uint32_t code_point, char bytes[4]);

/* Decodes the escapes in the contents of a JSON string. The result is in scratch memory. */
Text unescape(Workspace *workspace, Text bytes);
