#include "common/characters.h"

#include <string.h>
#include <utf8proc.h>

static bool is_continuation(char byte)
{
    return ((unsigned char)byte & 0xC0) == 0x80;
}

size_t count_characters(Text text)
{
    size_t count = 0;

    for (size_t offset = 0; offset < text.size; offset++) {
        count += !is_continuation(text.data[offset]);
    }
    return count;
}

Text first_characters(Text text, size_t count)
{
    size_t offset = 0;

    for (; count > 0 && offset < text.size; count--) {
        do {
            offset++;
        } while (offset < text.size && is_continuation(text.data[offset]));
    }
    return (Text){text.data, offset};
}

Text skip_characters(Text text, size_t count)
{
    return text_after(text, first_characters(text, count).size);
}

int32_t take_first(Text *text)
{
    int32_t character = 0;

    utf8proc_iterate((const uint8_t *)text->data, (utf8proc_ssize_t)text->size, &character);
    *text = skip_characters(*text, 1);
    return character;
}

int32_t take_last(Text *text)
{
    size_t start = text->size - 1;

    while (start > 0 && is_continuation(text->data[start])) {
        start--;
    }

    Text last = text_after(*text, start);
    text->size = start;
    return take_first(&last);
}

static bool ends_line(int32_t character)
{
    return (character >= '\n' && character <= '\r') || (character >= 0x1C && character <= 0x1E) ||
           character == 0x85 || character == 0x2028 || character == 0x2029;
}

bool is_space(int32_t character)
{
    return ends_line(character) || character == '\t' || character == 0x1F ||
           utf8proc_category(character) == UTF8PROC_CATEGORY_ZS;
}

bool is_printable(int32_t character)
{
    /* Letters, marks, numbers, punctuation and symbols. */
    utf8proc_category_t category = utf8proc_category(character);

    return character == ' ' ||
           (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_SO);
}

static bool is_in_set(int32_t character, const Text *set)
{
    uint8_t bytes[4];

    if (set == NULL) {
        return is_space(character);
    }

    size_t size = (size_t)utf8proc_encode_char(character, bytes);
    return memmem(set->data, set->size, bytes, size) != NULL;
}

Text strip_start(Text text, const Text *set)
{
    for (Text rest = text; rest.size > 0 && is_in_set(take_first(&rest), set);) {
        text = rest;
    }
    return text;
}

Text strip_end(Text text, const Text *set)
{
    for (Text rest = text; rest.size > 0 && is_in_set(take_last(&rest), set);) {
        text = rest;
    }
    return text;
}

Text take_line(Text *text, bool keeps_end)
{
    Text line = {text->data, 0};

    while (text->size > 0) {
        int32_t character = take_first(text);

        if (character == '\r' && text->size > 0 && text->data[0] == '\n') {
            take_first(text);
        }
        if (keeps_end || !ends_line(character)) {
            line.size = (size_t)(text->data - line.data);
        }
        if (ends_line(character)) {
            break;
        }
    }
    return line;
}

bool is_spelled(Text text, const char *spelling)
{
    return text_equals(text, text_of(spelling));
}

bool is_among(Text text, const char *words)
{
    while (*words != '\0') {
        const char *end = strchrnul(words, ' ');

        if (text.size == (size_t)(end - words) && memcmp(text.data, words, text.size) == 0) {
            return true;
        }
        words = end + (*end == ' ');
    }
    return false;
}
