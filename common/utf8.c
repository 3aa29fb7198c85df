#include "common/utf8.h"

#include <string.h>

Utf8Character utf8_first(const char *text, size_t size)
{
    const unsigned char *bytes = (const unsigned char *)text;
    unsigned char lead = bytes[0];

    if (lead < 0x80) {
        return (Utf8Character){UTF8_VALID, 1};
    }
    if (lead < 0xC2 || lead > 0xF4) {
        return (Utf8Character){UTF8_INVALID, 1};
    }

    /* The second byte's range rules out overlong forms, surrogates and values past U+10FFFF. */
    size_t length = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
    unsigned char lowest = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
    unsigned char highest = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;

    for (size_t index = 1; index < length; index++) {
        if (index == size) {
            return (Utf8Character){UTF8_INCOMPLETE, index};
        }
        if (bytes[index] < lowest || bytes[index] > highest) {
            return (Utf8Character){UTF8_INVALID, index};
        }
        lowest = 0x80;
        highest = 0xBF;
    }
    return (Utf8Character){UTF8_VALID, length};
}

size_t utf8_valid_prefix(const char *text, size_t size)
{
    size_t offset = 0;

    while (offset < size) {
        Utf8Character character = utf8_first(text + offset, size - offset);
        if (character.kind != UTF8_VALID) {
            break;
        }
        offset += character.length;
    }
    return offset;
}

void utf8_scrub(char *text)
{
    size_t size = strlen(text);
    size_t offset = utf8_valid_prefix(text, size);

    while (offset < size) {
        text[offset] = '?';
        offset += utf8_valid_prefix(text + offset, size - offset);
    }
}

static bool begins_with(Text text, const char *bytes, size_t size)
{
    return text.size >= size && memcmp(text.data, bytes, size) == 0;
}

Status skip_byte_order_mark(Text *text)
{
    if (begins_with(*text, "\xFF\xFE", 2) || begins_with(*text, "\xFE\xFF", 2) ||
        begins_with(*text, "\0\0\xFE\xFF", 4)) {
        return failure(STATUS_INVALID_ARGUMENT, "this is UTF-16 or UTF-32; save it as UTF-8");
    }
    if (begins_with(*text, "\xEF\xBB\xBF", 3)) {
        *text = text_after(*text, 3);
    }
    return success();
}
