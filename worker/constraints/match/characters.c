#include "worker/constraints/match/characters.h"

#include <string.h>
#include <utf8proc.h>

#include "common/sizes.h"

enum {
    FIRST_HIGH_SURROGATE = 0xD800,
    FIRST_LOW_SURROGATE = 0xDC00,
    LAST_SURROGATE = 0xDFFF,
    UNIT_ESCAPE_SIZE = 6, /* An escape such as \u00e9 has six bytes. */
};

static const Character invalid = {CHARACTER_INVALID};

static Character whole(uint32_t code_point)
{
    return (Character){CHARACTER_WHOLE, {{code_point, code_point}}, 1};
}

/* Cuts a range to these bounds. A range is empty if its `first` is over its `last`. */
static Range clip(Range range, uint32_t first, uint32_t last)
{
    return (Range){(uint32_t)larger(range.first, first), (uint32_t)smaller(range.last, last)};
}

static void add_range(Character *character, Range range)
{
    if (range.first <= range.last) {
        character->kind = CHARACTER_PARTIAL;
        character->ranges[character->range_count++] = range;
    }
}

static Character decode_utf8(Text bytes)
{
    static const uint32_t least_values[] = {0, 0, 0x80, 0x800, 0x10000};
    uint8_t lead = (uint8_t)bytes.data[0];
    size_t size = lead >= 0xF0 ? 4 : lead >= 0xE0 ? 3 : 2;
    uint32_t value = lead & (0xFFU >> (size + 1));
    Character character = invalid;

    if (lead < 0xC2 || lead > 0xF4 ||
        (bytes.size > 1 && (bytes.data[bytes.size - 1] & 0xC0) != 0x80)) {
        return invalid;
    }
    for (size_t index = 1; index < bytes.size; index++) {
        value = value << 6 | ((uint8_t)bytes.data[index] & 0x3F);
    }
    if (bytes.size == size) {
        return whole(value);
    }

    size_t shift = 6 * (size - bytes.size);
    add_range(&character,
              clip((Range){value << shift, ((value + 1) << shift) - 1}, least_values[size],
                   lead == 0xED ? FIRST_HIGH_SURROGATE - 1 : LAST_CODE_POINT));
    return character;
}

/* Returns the code units that the start of a \u escape can become: none if it is malformed. */
static Range decode_unit(Text bytes)
{
    static const char digits[] = "0123456789abcdef";
    Range range = {0, 0xFFFF};

    for (size_t index = 0; index < smaller(bytes.size, UNIT_ESCAPE_SIZE); index++) {
        char byte = bytes.data[index];
        const char *digit = byte >= '0' ? strchr(digits, byte | 0x20) : NULL;

        if (index < 2 ? byte != "\\u"[index] : digit == NULL) {
            return (Range){1, 0};
        }
        if (index >= 2) {
            size_t shift = 4 * (UNIT_ESCAPE_SIZE - 1 - index);

            range.first |= (uint32_t)(digit - digits) << shift;
            range.last = range.first | ((1U << shift) - 1);
        }
    }
    return range;
}

static uint32_t join_surrogates(uint32_t high, uint32_t low)
{
    return 0x10000 + ((high - FIRST_HIGH_SURROGATE) << 10) + (low - FIRST_LOW_SURROGATE);
}

/* A surrogate is valid only as half of a pair. */
static Character decode_unicode_escape(Text bytes)
{
    Range units = decode_unit(bytes);
    Range high = clip(units, FIRST_HIGH_SURROGATE, FIRST_LOW_SURROGATE - 1);
    Range low = clip(decode_unit(text_after(bytes, smaller(bytes.size, UNIT_ESCAPE_SIZE))),
                     FIRST_LOW_SURROGATE, LAST_SURROGATE);
    Character character = invalid;

    add_range(&character,
              units.last > LAST_SURROGATE ? units : clip(units, 0, FIRST_HIGH_SURROGATE - 1));
    if (high.first <= high.last && low.first <= low.last) {
        add_range(&character, (Range){join_surrogates(high.first, low.first),
                                      join_surrogates(high.last, low.last)});
    }

    size_t size = high.first <= high.last ? 2 * UNIT_ESCAPE_SIZE : UNIT_ESCAPE_SIZE;
    return character.kind != CHARACTER_INVALID && bytes.size == size
               ? whole(character.ranges[0].first)
               : character;
}

static Character decode_escape(Text bytes)
{
    static const char letters[] = "\"\\/bfnrt";
    static const char meanings[] = "\"\\/\b\f\n\r\t";
    const char *letter =
        bytes.size == 2 ? memchr(letters, bytes.data[1], sizeof letters - 1) : NULL;

    return letter != NULL ? whole((uint8_t)meanings[letter - letters])
                          : decode_unicode_escape(bytes);
}

Character character_decode(Text bytes, bool is_json)
{
    uint8_t first = (uint8_t)bytes.data[0];

    if (first >= 0x80) {
        return decode_utf8(bytes);
    }
    if (is_json && first == '\\') {
        return decode_escape(bytes);
    }
    return is_json && (first < ' ' || first == '"') ? invalid : whole(first);
}

bool character_read(const Character *character, const TextRule *rule, TextPlace *place)
{
    if (character->kind == CHARACTER_WHOLE) {
        return text_rule_read(rule, place, character->ranges[0].first);
    }
    for (size_t index = 0; index < character->range_count; index++) {
        if (text_rule_can_read(rule, *place, character->ranges[index])) {
            return true;
        }
    }
    return false;
}

Text character_encode(uint32_t code_point, char bytes[4])
{
    return (Text){bytes, (size_t)utf8proc_encode_char((int32_t)code_point, (uint8_t *)bytes)};
}

Text unescape(Workspace *workspace, Text bytes)
{
    char *text = workspace_borrow(workspace, bytes.size, 1);
    size_t size = 0;

    workspace_spend(workspace, bytes.size / 8);
    for (size_t start = 0, end = 1; end <= bytes.size; end++) {
        if (bytes.data[start] != '\\') {
            text[size++] = bytes.data[start++];
            continue;
        }

        Character character = decode_escape((Text){bytes.data + start, end - start});
        if (character.kind == CHARACTER_WHOLE) {
            size += character_encode(character.ranges[0].first, text + size).size;
            start = end;
        }
    }
    return (Text){text, size};
}
