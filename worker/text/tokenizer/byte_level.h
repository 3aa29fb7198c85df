/* GPT-2's alphabet, which spells every byte as a printable character. */
#pragma once

#include "common/buffer.h"

Status byte_level_encode(Text bytes, Buffer *spelled);

/* Appends the bytes that `token` spells; a token outside the alphabet stands for itself. */
Status byte_level_decode(Text token, Buffer *bytes);

enum {
    BYTE_LEVEL_MOST_BYTES = 4
};

/* Writes the UTF-8 of the character that spells a byte, and returns its size. */
size_t byte_level_spell(uint8_t byte, char spelled[BYTE_LEVEL_MOST_BYTES]);
