#include "worker/constraints/pattern.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#include "common/sizes.h"
#include "worker/constraints/character_set.h"

enum {
    MAX_SOURCE_SIZE = 16384,
    MAX_GROUP_DEPTH = 32,
    MAX_UNROLLED_SIZE = 20000,
    LONGEST_UNROLLING = 128, /* XGrammar counts longer repeats, and writes these out. */
};

/* Ordinary libraries write these with lookaheads. The second of each pair says the same without. */
static const char *const respellings[][2] = {
    {
        /* zod's email. */
        "^(?!\\.)(?!.*\\.\\.)([A-Za-z0-9_'+\\-\\.]*)[A-Za-z0-9_+-]@"
        "([A-Za-z0-9][A-Za-z0-9\\-]*\\.)+[A-Za-z]{2,}$",
        "^([\\w'+-]+\\.)*[\\w'+-]*[\\w+-]@([A-Za-z0-9][A-Za-z0-9-]*\\.)+[A-Za-z]{2,}$",
    },
    {
        /* pydantic's Decimal. */
        "^(?!^[-+.]*$)[+-]?0*\\d*\\.?\\d*$",
        "^[+-]?(\\d+\\.?\\d*|\\.\\d+)$",
    },
};

typedef struct {
    Text rest;
    bool is_json;
    Buffer *regex;
    size_t depth;
    Status failure;

    size_t piece_count; /* Classes, single characters and groups. */
    size_t class_end;   /* In `regex`, of the last class or character. */
} Parser;

/* What is known of a part of the pattern. */
typedef struct {
    Lengths lengths;
    double unrolled_size;
    bool has_start_anchor;
    bool has_end_anchor;
} Extent;

/* The parser recurses, so it keeps its large Status off the stack, and passes up only false. */
static bool note(Parser *parser, Status status)
{
    parser->failure = status;
    return !failed(status);
}

static bool refuse(Parser *parser, const char *reason)
{
    return note(parser, failure(STATUS_UNIMPLEMENTED, "%s", reason));
}

static bool append(Parser *parser, const char *text)
{
    return note(parser, buffer_append_string(parser->regex, text));
}

static bool insert(Parser *parser, size_t offset, const char *words)
{
    Buffer *regex = parser->regex;
    size_t moved = regex->size - offset;
    Text text = text_of(words);

    if (!append(parser, words)) {
        return false;
    }
    memmove(regex->data + offset + text.size, regex->data + offset, moved);
    memcpy(regex->data + offset, text.data, text.size);
    return true;
}

static bool take(Parser *parser, const char *words)
{
    bool is_next = text_starts_with(parser->rest, text_of(words));

    parser->rest = text_after(parser->rest, is_next ? strlen(words) : 0);
    return is_next;
}

static bool is_at_one_of(const Parser *parser, const char *characters)
{
    return parser->rest.size > 0 && parser->rest.data[0] != '\0' &&
           strchr(characters, parser->rest.data[0]) != NULL;
}

static bool take_code_point(Parser *parser, uint32_t *value)
{
    utf8proc_ssize_t size = utf8proc_iterate((const uint8_t *)parser->rest.data,
                                             (utf8proc_ssize_t)parser->rest.size, (int32_t *)value);

    parser->rest = text_after(parser->rest, size > 0 ? (size_t)size : 0);
    return size > 0 || refuse(parser, "ends too soon");
}

static bool take_hex(Parser *parser, size_t count, uint32_t *value)
{
    char digits[5] = {0};

    memcpy(digits, parser->rest.data, smaller(count, parser->rest.size));
    *value = (uint32_t)strtoul(digits, NULL, 16);
    if (strspn(digits, "0123456789abcdefABCDEF") < count || (*value & 0xF800) == 0xD800) {
        return refuse(parser, "has a \\x or \\u that is not the digits of one character");
    }
    parser->rest = text_after(parser->rest, count);
    return true;
}

/* After its backslash. */
static bool take_escaped(Parser *parser, uint32_t *value)
{
    static const char letters[] = "nrtfv";
    static const char controls[] = "\n\r\t\f\v";

    if (!take_code_point(parser, value)) {
        return false;
    }
    if (*value == 'x' || *value == 'u') {
        return take_hex(parser, *value == 'x' ? 2 : 4, value);
    }
    if (*value > 0x7F || !isalnum((int)*value)) {
        return true;
    }

    const char *letter = strchr(letters, (int)*value);
    if (letter == NULL) {
        return note(parser, failure(STATUS_UNIMPLEMENTED, "has the escape \\%c", (int)*value));
    }
    *value = (uint32_t)controls[letter - letters];
    return true;
}

/*
 * \d, \w, \s or a capital of these, if that is next. Python has more characters in each than
 * ECMAScript. So what is matched gets those that both agree on, and what is ruled out gets
 * either's.
 */
static bool take_shorthand(Parser *parser, bool is_ruled_out, CharacterSet *set)
{
    static const Range digits[] = {{'0', '9'}, {0x80, LAST_CODE_POINT}};
    static const Range words[] = {
        {'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}, {0x80, LAST_CODE_POINT}};
    static const Range spaces[] = {{'\t', '\r'}, {' ', ' '}};
    static const Range any_spaces[] = {{'\t', '\r'},     {0x1C, ' '},      {0x85, 0x85},
                                       {0xA0, 0xA0},     {0x1680, 0x1680}, {0x2000, 0x200A},
                                       {0x2028, 0x2029}, {0x202F, 0x202F}, {0x205F, 0x205F},
                                       {0x3000, 0x3000}, {0xFEFF, 0xFEFF}};

    if (!is_at_one_of(parser, "dDwWsS")) {
        return false;
    }
    char letter = parser->rest.data[0];
    bool is_capital = isupper(letter);
    bool is_wide = is_capital != is_ruled_out;

    parser->rest = text_after(parser->rest, 1);
    if (tolower(letter) == 'd') {
        set_add_all(set, digits, COUNT_OF(digits) - !is_wide, is_capital);
    } else if (tolower(letter) == 'w') {
        set_add_all(set, words, COUNT_OF(words) - !is_wide, is_capital);
    } else if (is_wide) {
        set_add_all(set, any_spaces, COUNT_OF(any_spaces), is_capital);
    } else {
        set_add_all(set, spaces, COUNT_OF(spaces), is_capital);
    }
    return true;
}

static bool take_class_item(Parser *parser, bool is_negated, CharacterSet *set)
{
    bool is_escaped = take(parser, "\\");
    Range range = {0};

    if (is_escaped && take_shorthand(parser, is_negated, set)) {
        return true;
    }
    if (!(is_escaped ? take_escaped : take_code_point)(parser, &range.first)) {
        return false;
    }

    range.last = range.first;
    if (!text_starts_with(parser->rest, text_of("-]")) && take(parser, "-") &&
        !(take(parser, "\\") ? take_escaped : take_code_point)(parser, &range.last)) {
        return false;
    }
    if (range.last < range.first) {
        return refuse(parser, "has a range that runs backwards");
    }
    set_add(set, range);
    return true;
}

static bool take_class(Parser *parser, CharacterSet *set)
{
    bool is_negated = take(parser, "^");

    if (is_at_one_of(parser, "]")) {
        return refuse(parser, "has a class that starts with ']'; escape that");
    }
    while (!take(parser, "]")) {
        if (!take_class_item(parser, is_negated, set)) {
            return false;
        }
    }
    if (is_negated) {
        set_invert(set);
    }
    return true;
}

static bool take_set(Parser *parser, CharacterSet *set)
{
    static const Range line_ends[] = {{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}};
    uint32_t value = 0;

    if (take(parser, "[")) {
        return take_class(parser, set);
    }
    if (take(parser, ".")) {
        set_add_all(set, line_ends, COUNT_OF(line_ends), true);
        return true;
    }

    bool is_escaped = take(parser, "\\");
    if (is_escaped && take_shorthand(parser, false, set)) {
        return true;
    }
    if (!(is_escaped ? take_escaped : take_code_point)(parser, &value)) {
        return false;
    }
    set_add(set, (Range){value, value});
    return true;
}

/* Its set would enlarge the frames of the functions that recurse. */
__attribute__((noinline)) static bool parse_character(Parser *parser, Extent *extent)
{
    CharacterSet set = {0};

    if (!take_set(parser, &set)) {
        return false;
    }
    if (set.count == 0) {
        return refuse(parser, "has a class with no character in it");
    }

    bool is_written = note(parser, set_write(&set, parser->is_json, parser->regex));
    parser->class_end = parser->regex->size;
    *extent = (Extent){{1, 1}, 1};
    return is_written;
}

static bool take_count(Parser *parser, double *count)
{
    bool has_digit = is_at_one_of(parser, "0123456789");

    for (*count = 0; is_at_one_of(parser, "0123456789");) {
        *count = fmin(*count * 10 + (parser->rest.data[0] - '0'), MAX_COUNTED);
        parser->rest = text_after(parser->rest, 1);
    }
    return has_digit;
}

static bool take_braces(Parser *parser, Lengths *counts)
{
    bool is_sound = take_count(parser, &counts->least);

    counts->most = counts->least;
    if (take(parser, ",") && !take_count(parser, &counts->most)) {
        counts->most = INFINITY;
    }
    return (is_sound && take(parser, "}") && counts->least <= counts->most) ||
           refuse(parser, "has a '{' that starts no count; escape that");
}

/* XGrammar's ? goes wrong after a group, so this writes counts. */
static bool write_counts(Parser *parser, Lengths counts)
{
    char text[32];

    if (counts.least > MAX_REPEAT_COUNT) {
        return note(parser, failure(STATUS_UNIMPLEMENTED, "has a count over the limit of %d",
                                    MAX_REPEAT_COUNT));
    }
    if (isinf(counts.most) && counts.least <= 1) {
        return append(parser, counts.least == 0 ? "*" : "+");
    }
    snprintf(text, sizeof text, isinf(counts.most) ? "{%.0f,}" : "{%.0f,%.0f}", counts.least,
             counts.most);
    return append(parser, text);
}

/* So does its {n,}. The group, which begins at `start`, becomes (group+){n}. */
static bool write_group_counts(Parser *parser, size_t start, Lengths counts)
{
    if (!isinf(counts.most) || counts.least <= 1) {
        return write_counts(parser, counts);
    }
    return insert(parser, start, "(") && append(parser, "+)") &&
           write_counts(parser, (Lengths){counts.least, counts.least});
}

/* Infinity times nothing is nothing. */
static double times(double first, double second)
{
    return first == 0 || second == 0 ? 0 : first * second;
}

/* The piece that is repeated begins at `start` in the result. */
static bool parse_repeat(Parser *parser, size_t start, bool is_group, Extent *extent)
{
    Lengths counts = {is_at_one_of(parser, "+"), is_at_one_of(parser, "?") ? 1 : INFINITY};
    char sign[] = {parser->rest.data[0], '\0'};

    if (extent->has_start_anchor || extent->has_end_anchor) {
        return refuse(parser, "has a ^ or a $ that is repeated");
    }
    take(parser, sign);
    if ((sign[0] == '{' && !take_braces(parser, &counts)) ||
        !(is_group ? write_group_counts(parser, start, counts) : write_counts(parser, counts))) {
        return false;
    }
    take(parser, "?"); /* Laziness changes which match is found, and not whether there is one. */

    extent->lengths = (Lengths){times(extent->lengths.least, counts.least),
                                times(extent->lengths.most, counts.most)};
    extent->unrolled_size *=
        fmin(isinf(counts.most) ? counts.least + 1 : counts.most, LONGEST_UNROLLING);
    return true;
}

/* NOLINTBEGIN(misc-no-recursion): groups nest, up to MAX_GROUP_DEPTH. */
static bool parse_alternatives(Parser *parser, bool is_at_start, Extent *extent);

static bool parse_group(Parser *parser, bool is_at_start, Extent *extent)
{
    if (take(parser, "?=") || take(parser, "?!") || take(parser, "?<=") || take(parser, "?<!")) {
        return refuse(parser, "has a lookahead or a lookbehind");
    }
    if (take(parser, "?<") || take(parser, "?P<")) {
        for (uint32_t letter = 0; letter != '>';) {
            if (!take_code_point(parser, &letter)) {
                return false;
            }
        }
    } else if (!take(parser, "?:") && is_at_one_of(parser, "?")) {
        return refuse(parser, "has a group with flags");
    }
    if (++parser->depth > MAX_GROUP_DEPTH) {
        return refuse(parser, "has groups that nest over 32 deep");
    }

    bool is_parsed = append(parser, "(") && parse_alternatives(parser, is_at_start, extent) &&
                     (take(parser, ")") || refuse(parser, "lacks a ')'")) && append(parser, ")");
    parser->depth--;
    return is_parsed;
}

static bool parse_piece(Parser *parser, bool is_at_start, Extent *extent)
{
    if (is_at_one_of(parser, "*+?")) {
        return refuse(parser, "has a repeat with nothing before it");
    }

    size_t start = parser->regex->size;
    bool is_group = take(parser, "(");

    parser->piece_count++;
    if (is_group ? !parse_group(parser, is_at_start, extent) : !parse_character(parser, extent)) {
        return false;
    }
    return !is_at_one_of(parser, "*+?{") || parse_repeat(parser, start, is_group, extent);
}

static bool parse_sequence(Parser *parser, bool is_at_start, Extent *extent)
{
    *extent = (Extent){0};

    while (parser->rest.size > 0 && !is_at_one_of(parser, "|)")) {
        Extent piece = {0};

        if (is_at_start && take(parser, "^")) {
            extent->has_start_anchor = true;
            continue;
        }
        if (take(parser, "$")) {
            extent->has_end_anchor = true;
            continue;
        }
        if (extent->has_end_anchor || is_at_one_of(parser, "^")) {
            return refuse(parser, "has a ^ or a $ in its middle");
        }
        if (!parse_piece(parser, is_at_start, &piece)) {
            return false;
        }

        is_at_start = false;
        extent->lengths.least += piece.lengths.least;
        extent->lengths.most += piece.lengths.most;
        extent->unrolled_size += piece.unrolled_size;
        extent->has_start_anchor |= piece.has_start_anchor;
        extent->has_end_anchor |= piece.has_end_anchor;
    }
    return true;
}

static bool insert_any_text(Parser *parser, size_t offset, Extent *extent)
{
    parser->piece_count++;
    extent->lengths.most = INFINITY;
    return insert(parser, offset, "([ !#-\\[\\]-\\u{10ffff}]|\\\\[\"\\\\nrt])*");
}

/*
 * A schema's pattern may match anywhere in the string, so with one anchor its other end is open.
 * One with no anchor is mostly meant to match the whole, and a string that it does is valid too.
 */
static bool parse_alternative(Parser *parser, bool is_at_start, Extent *extent)
{
    size_t start = parser->regex->size;

    if (!parse_sequence(parser, is_at_start, extent)) {
        return false;
    }
    if (parser->depth > 0 || !parser->is_json ||
        extent->has_start_anchor == extent->has_end_anchor) {
        return true;
    }
    return insert_any_text(parser, extent->has_start_anchor ? parser->regex->size : start, extent);
}

static bool parse_alternatives(Parser *parser, bool is_at_start, Extent *extent)
{
    if (!parse_alternative(parser, is_at_start, extent)) {
        return false;
    }

    for (Extent other; take(parser, "|");) {
        parser->piece_count++;
        if (!append(parser, "|") || !parse_alternative(parser, is_at_start, &other)) {
            return false;
        }
        extent->lengths.least = fmin(extent->lengths.least, other.lengths.least);
        extent->lengths.most = fmax(extent->lengths.most, other.lengths.most);
        extent->unrolled_size += other.unrolled_size;
        extent->has_start_anchor |= other.has_start_anchor;
        extent->has_end_anchor |= other.has_end_anchor;
    }
    return true;
}
/* NOLINTEND(misc-no-recursion) */

/* A grammar cannot count along a pattern, unless that is one repeated class, as in ^[a-z]+$. */
static Status keep_to_lengths(Parser *parser, Lengths found, Lengths wanted)
{
    Lengths both = {fmax(found.least, wanted.least), fmin(found.most, wanted.most)};

    if (both.least == found.least && both.most == found.most) {
        return success();
    }
    if (parser->piece_count != 1 || parser->class_end == 0 || both.least > both.most) {
        return failure(STATUS_UNIMPLEMENTED, "allows lengths that 'minLength' or 'maxLength' does "
                                             "not; put the counts in the pattern");
    }

    parser->regex->size = parser->class_end;
    write_counts(parser, both);
    return parser->failure;
}

static Status rewrite(Parser *parser, Lengths lengths)
{
    Extent extent = {0};

    if (parser->rest.size > MAX_SOURCE_SIZE) {
        return failure(STATUS_UNIMPLEMENTED, "is over the limit of %d bytes", MAX_SOURCE_SIZE);
    }
    for (size_t index = 0; index < COUNT_OF(respellings); index++) {
        if (text_equals(parser->rest, text_of(respellings[index][0]))) {
            parser->rest = text_of(respellings[index][1]);
        }
    }

    if (!append(parser, "") || !parse_alternatives(parser, true, &extent)) {
        return parser->failure;
    }
    if (parser->rest.size > 0) {
        return failure(STATUS_UNIMPLEMENTED, "has a ')' too many");
    }
    if (extent.unrolled_size > MAX_UNROLLED_SIZE) {
        return failure(STATUS_UNIMPLEMENTED,
                       "has repeats that multiply to over the limit of %d characters",
                       MAX_UNROLLED_SIZE);
    }
    return keep_to_lengths(parser, extent.lengths, lengths);
}

Status pattern_rewrite(Text pattern, Buffer *regex)
{
    return rewrite(&(Parser){pattern, false, regex}, (Lengths){0, INFINITY});
}

Status pattern_rewrite_for_json(Text pattern, Lengths lengths, Buffer *regex)
{
    return rewrite(&(Parser){pattern, true, regex}, lengths);
}
