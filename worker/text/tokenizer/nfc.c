/*
 * Normalizes text to NFC. utf8proc decomposes and composes, but the combining marks are sorted
 * here, because utf8proc's sort takes quadratic time on a long run of them.
 */
#include "worker/text/tokenizer/nfc.h"

#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#include "common/sizes.h"
#include "worker/text/tokenizer/stages.h"

#define OPTIONS (UTF8PROC_STABLE | UTF8PROC_COMPOSE)

enum {
    LONGEST_DECOMPOSITION = 4,
    CLASS_COUNT = 256,
    SHORTEST_STRETCH = 32,
    STRETCH_SIZE = 65536,
};

static size_t class_of(uint32_t character)
{
    return (size_t)utf8proc_get_property((int32_t)character)->combining_class;
}

static Status decompose(Text text, IdList *characters)
{
    for (size_t offset = 0, turn = 0; offset < text.size; turn++) {
        int32_t character = 0;
        int32_t parts[LONGEST_DECOMPOSITION];

        TRY_CANCELLATION(turn);
        offset += (size_t)utf8proc_iterate((const uint8_t *)text.data + offset,
                                           (utf8proc_ssize_t)(text.size - offset), &character);
        utf8proc_ssize_t count =
            utf8proc_decompose_char(character, parts, LONGEST_DECOMPOSITION, OPTIONS, NULL);
        if (count < 0 || count > LONGEST_DECOMPOSITION) {
            return failure(STATUS_INTERNAL, "cannot decompose U+%04X", (unsigned)character);
        }
        TRY(id_list_extend(characters, (const uint32_t *)parts, (size_t)count));
    }
    return success();
}

/* Sorts marks by combining class. The counting sort keeps marks of equal class in their order. */
static Status sort_marks(uint32_t *marks, size_t count, IdList *scratch)
{
    size_t next[CLASS_COUNT + 1] = {0};

    scratch->count = 0;
    TRY(id_list_extend(scratch, marks, count));

    for (size_t index = 0; index < count; index++) {
        next[class_of(marks[index]) + 1]++;
    }
    for (size_t index = 1; index < CLASS_COUNT; index++) {
        next[index] += next[index - 1];
    }
    for (size_t index = 0; index < count; index++) {
        marks[next[class_of(scratch->items[index])]++] = scratch->items[index];
    }
    return success();
}

static Status order_marks(const IdList *characters, IdList *scratch)
{
    for (size_t start = 0, turn = 0; start < characters->count; turn++) {
        size_t end = start;

        TRY_CANCELLATION(turn);
        while (end < characters->count && class_of(characters->items[end]) != 0) {
            end++;
        }
        if (end - start > 1) {
            TRY(sort_marks(characters->items + start, end - start, scratch));
        }
        start = end + 1;
    }
    return success();
}

static Status normalize(Text text, IdList *characters, IdList *scratch, Buffer *output)
{
    characters->count = 0;
    TRY(decompose(text, characters));
    TRY(order_marks(characters, scratch));

    /* Composes, then writes UTF-8 and a NUL over the same memory. */
    TRY(id_list_reserve(characters, characters->count + 1));
    utf8proc_ssize_t size = utf8proc_reencode((int32_t *)characters->items,
                                              (utf8proc_ssize_t)characters->count, OPTIONS);
    if (size < 0) {
        return failure(STATUS_INTERNAL, "cannot compose text: %s", utf8proc_errmsg(size));
    }
    return buffer_append(output, characters->items, (size_t)size);
}

/*
 * A stable character is already normalized, and never joins or swaps with what comes before it, so
 * a text may be cut in front of one. The ranges are Latin, Cyrillic letters, CJK and Hangul
 * syllables.
 */
static bool is_stable(int32_t character)
{
    return character < 0x300 || (character >= 0x400 && character <= 0x482) ||
           (character >= 0x4E00 && character <= 0x9FFF) ||
           (character >= 0xAC00 && character <= 0xD7A3);
}

static bool is_stable_at(Text text, size_t offset, size_t *size)
{
    int32_t character = (uint8_t)text.data[offset];

    *size = character < 0x80
                ? 1
                : (size_t)utf8proc_iterate((const uint8_t *)text.data + offset,
                                           (utf8proc_ssize_t)(text.size - offset), &character);
    return is_stable(character);
}

/* Returns how many bytes at the start of the text can be copied unchanged. */
static size_t size_to_copy(Text text)
{
    size_t last_stable = 0;

    for (size_t offset = 0, size = 0; offset < smaller(text.size, STRETCH_SIZE); offset += size) {
        if (!is_stable_at(text, offset, &size)) {
            return last_stable; /* The last stable character may combine with this one. */
        }
        last_stable = offset;
    }
    return text.size <= STRETCH_SIZE ? text.size : last_stable;
}

/*
 * Returns the size of the next stretch to normalize, which ends before a stable character. A
 * stretch has at least a few dozen bytes, because each has a fixed cost.
 */
static size_t size_to_normalize(Text text)
{
    size_t offset = 0;

    for (size_t size = 0; offset < text.size; offset += size) {
        if (is_stable_at(text, offset, &size) && offset >= SHORTEST_STRETCH) {
            break;
        }
    }
    return offset;
}

static Status normalize_stretches(Text text, IdList *characters, IdList *scratch, Buffer *output)
{
    while (text.size > 0) {
        size_t size = size_to_copy(text);

        if (size > 0) {
            TRY(buffer_append(output, text.data, size));
        } else {
            size = size_to_normalize(text);
            TRY(normalize((Text){text.data, size}, characters, scratch, output));
        }
        text = text_after(text, size);
        TRY(text.size > 0 ? cancellation_check() : success());
    }
    return success();
}

Status nfc_append(Text text, Buffer *output)
{
    IdList characters = {0};
    IdList scratch = {0};
    Status status = normalize_stretches(text, &characters, &scratch, output);

    id_list_free(&characters);
    id_list_free(&scratch);
    return status;
}
