#include "worker/constraints/character_set.h"

#include <stdio.h>
#include <string.h>

#include "common/sizes.h"

void set_add(CharacterSet *set, Range range)
{
    size_t first = 0;

    while (first < set->count && set->ranges[first].last + 1 < range.first) {
        first++;
    }

    /* It swallows the ranges from `first` to `end`. */
    size_t end = first;
    for (; end < set->count && set->ranges[end].first <= range.last + 1; end++) {
        range.first = (uint32_t)smaller(range.first, set->ranges[end].first);
        range.last = (uint32_t)larger(range.last, set->ranges[end].last);
    }
    if (end == first && set->count == MAX_RANGES) {
        set->has_overflowed = true;
        return;
    }

    memmove(set->ranges + first + 1, set->ranges + end, (set->count - end) * sizeof(Range));
    set->ranges[first] = range;
    set->count = set->count + 1 - (end - first);
}

void set_add_all(CharacterSet *set, const Range *ranges, size_t count, bool is_negated)
{
    uint32_t next = 0;

    for (size_t index = 0; index < count; index++) {
        if (!is_negated) {
            set_add(set, ranges[index]);
        } else if (next < ranges[index].first) {
            set_add(set, (Range){next, ranges[index].first - 1});
        }
        next = ranges[index].last + 1;
    }
    if (is_negated && next <= LAST_CODE_POINT) {
        set_add(set, (Range){next, LAST_CODE_POINT});
    }
}

void set_invert(CharacterSet *set)
{
    CharacterSet inverse = {.has_overflowed = set->has_overflowed};

    set_add_all(&inverse, set->ranges, set->count, true);
    *set = inverse;
}

static Status write_code_point(uint32_t value, Buffer *regex)
{
    char text[16];

    snprintf(text, sizeof text, value <= 0xFFFF ? "\\u%04x" : "\\u{%x}", value);
    return buffer_append_string(regex, text);
}

static Status write_class(const Range *ranges, size_t count, Buffer *regex)
{
    TRY(buffer_append_string(regex, "["));
    for (size_t index = 0; index < count; index++) {
        TRY(write_code_point(ranges[index].first, regex));
        TRY(buffer_append_string(regex, "-"));
        TRY(write_code_point(ranges[index].last, regex));
    }
    return buffer_append_string(regex, "]");
}

static Status write_plainly(CharacterSet *set, Buffer *regex)
{
    Range *first = &set->ranges[0];

    if (set->count == 1 && first->first == first->last) {
        return write_code_point(first->first, regex);
    }
    if (first->first != '^') {
        return write_class(set->ranges, set->count, regex);
    }

    /* XGrammar may take a caret at the start of a class for a negation, however it is escaped. */
    size_t skipped = first->last == '^';
    first->first++;
    TRY(buffer_append_string(regex, "(\\^|"));
    TRY(write_class(set->ranges + skipped, set->count - skipped, regex));
    return buffer_append_string(regex, ")");
}

static bool has(const CharacterSet *set, uint32_t value)
{
    for (size_t index = 0; index < set->count; index++) {
        if (set->ranges[index].first <= value && value <= set->ranges[index].last) {
            return true;
        }
    }
    return false;
}

/* Of the characters that need an escape, the usual five are allowed. */
static Status write_for_json(const CharacterSet *set, CharacterSet *plain, Buffer *regex)
{
    static const char escaped[] = "\"\\\n\r\t";
    static const char *const escapes[] = {"\\\\\"", "\\\\\\\\", "\\\\n", "\\\\r", "\\\\t"};
    bool is_empty = plain->count == 0;

    TRY(buffer_append_string(regex, "("));
    TRY(is_empty ? success() : write_plainly(plain, regex));
    for (size_t index = 0; index < COUNT_OF(escapes); index++) {
        if (has(set, (uint32_t)escaped[index])) {
            TRY(buffer_append_string(regex, is_empty ? "" : "|"));
            TRY(buffer_append_string(regex, escapes[index]));
            is_empty = false;
        }
    }

    char other[16];
    snprintf(other, sizeof other, "\\\\u%04x", set->ranges[0].first);
    TRY(buffer_append_string(regex, is_empty ? other : ""));
    return buffer_append_string(regex, ")");
}

Status set_write(const CharacterSet *set, bool is_json, Buffer *regex)
{
    static const Range need_escapes[] = {{0, 0x1F}, {'"', '"'}, {'\\', '\\'}};
    CharacterSet plain = *set;

    if (is_json) {
        set_invert(&plain);
        set_add_all(&plain, need_escapes, COUNT_OF(need_escapes), false);
        set_invert(&plain);
    }
    if (plain.has_overflowed) {
        return failure(STATUS_UNIMPLEMENTED, "has a class of over %d ranges", MAX_RANGES);
    }
    return is_json ? write_for_json(set, &plain, regex) : write_plainly(&plain, regex);
}
