/* Decodes the characters of an answer, which arrive a byte at a time. */
#pragma once

#include "worker/constraints/regular/text_rule.h"

typedef struct {
    enum {
        CHARACTER_INVALID,
        CHARACTER_PARTIAL,
        CHARACTER_WHOLE,
    } kind;

    /* What a partial character can still become. A whole one is `ranges[0].first`. */
    Range ranges[2];
    size_t range_count;
} Character;

/*
 * `bytes` are all that has come of one character. In a JSON string, a backslash starts an escape,
 * and a quote or a control character is invalid.
 */
Character character_decode(Text bytes, bool is_json);

/* Moves `place` over a whole character. False if the rule has no string that goes on so. */
bool character_read(const Character *character, const TextRule *rule, TextPlace *place);

static inline uint32_t utf8_size(uint32_t code_point)
{
    return 1U + (code_point >= 0x80) + (code_point >= 0x800) + (code_point >= 0x10000);
}

/* The UTF-8 of a code point, in `bytes`. */
Text character_encode(uint32_t code_point, char bytes[4]);

/* The text that the bytes of a JSON string stand for, in scratch memory. */
Text unescape(Workspace *workspace, Text bytes);
