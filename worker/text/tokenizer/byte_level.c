#include "worker/text/tokenizer/byte_level.h"

#include <utf8proc.h>

#include "worker/text/tokenizer/stages.h"

/* The 68 bytes that do not print take the characters from U+0100 on, in order. */
static int32_t character_of(uint8_t byte)
{
    if (byte <= 0x20) {
        return 0x100 + byte;
    }
    if (byte >= 0x7F && byte <= 0xA0) {
        return 0x121 + (byte - 0x7F);
    }
    return byte == 0xAD ? 0x143 : byte;
}

/* Returns the byte that a character spells, or -1 for a character outside the alphabet. */
static int byte_of(int32_t character)
{
    int32_t byte = character < 0x100   ? character
                   : character < 0x121 ? character - 0x100
                   : character < 0x143 ? character - 0x121 + 0x7F
                                       : 0xAD;

    return character_of((uint8_t)byte) == character ? byte : -1;
}

size_t byte_level_spell(uint8_t byte, char spelled[BYTE_LEVEL_MOST_BYTES])
{
    return (size_t)utf8proc_encode_char(character_of(byte), (uint8_t *)spelled);
}

Status byte_level_encode(Text bytes, Buffer *spelled)
{
    for (size_t index = 0; index < bytes.size; index++) {
        char character[BYTE_LEVEL_MOST_BYTES];
        size_t size = byte_level_spell((uint8_t)bytes.data[index], character);

        TRY_CANCELLATION(index);
        TRY(buffer_append(spelled, character, size));
    }
    return success();
}

Status byte_level_decode(Text token, Buffer *bytes)
{
    size_t start = bytes->size;

    for (size_t offset = 0; offset < token.size;) {
        int32_t character = 0;
        utf8proc_ssize_t size =
            utf8proc_iterate((const uint8_t *)token.data + offset,
                             (utf8proc_ssize_t)(token.size - offset), &character);
        int byte = size > 0 ? byte_of(character) : -1;
        if (byte < 0) {
            bytes->size = start;
            return buffer_append(bytes, token.data, token.size);
        }

        TRY(buffer_append(bytes, &(uint8_t){(uint8_t)byte}, 1));
        offset += (size_t)size;
    }
    return success();
}
