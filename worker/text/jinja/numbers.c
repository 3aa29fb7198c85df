#include "worker/text/jinja/numbers.h"

#include <ctype.h>
#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <utf8proc.h>

#include "common/characters.h"

/* The number is digits * 10 ** exponent. */
typedef struct {
    uint64_t digits;
    int exponent;
} Decimal;

static bool reads_as(Decimal decimal, double number)
{
    char text[48];

    snprintf(text, sizeof text, "%" PRIu64 "e%d", decimal.digits, decimal.exponent);
    return strtod(text, NULL) == number;
}

static Decimal round_to_digits(double number, int count)
{
    char text[48];
    const char *next = text;
    Decimal decimal = {0};

    snprintf(text, sizeof text, "%.*e", count - 1, number);
    for (; *next != 'e'; next++) {
        if (isdigit((unsigned char)*next)) {
            decimal.digits = 10 * decimal.digits + (uint64_t)(*next - '0');
        }
    }
    decimal.exponent = (int)strtol(next + 1, NULL, 10) - (count - 1);
    return decimal;
}

static Decimal shortest_decimal(Jinja *jinja, double number)
{
    Decimal decimal = {0};

    for (int count = 1; count <= DBL_DECIMAL_DIG && spend(jinja, FLOAT_COST); count++) {
        decimal = round_to_digits(number, count);
        if (reads_as(decimal, number)) {
            break;
        }

        /* Above a power of two the floats are further apart, so the farther neighbour may do. */
        decimal.digits++;
        if (reads_as(decimal, number)) {
            break;
        }
    }
    return decimal;
}

void append_float(Jinja *jinja, Writing *output, double number)
{
    static const char zeros[] = "0000000000000000";
    char digits[24];
    char text[64];

    append_string(jinja, output, signbit(number) && !isnan(number) ? "-" : "");
    if (!isfinite(number)) {
        append_string(jinja, output, isnan(number) ? "nan" : "inf");
        return;
    }

    Decimal decimal = shortest_decimal(jinja, fabs(number));
    int count = snprintf(digits, sizeof digits, "%" PRIu64, decimal.digits);
    int point = count + decimal.exponent; /* How many digits come before the decimal point. */

    if (point > 16 || point < -3) {
        snprintf(text, sizeof text, "%c%s%se%+03d", digits[0], count > 1 ? "." : "", digits + 1,
                 point - 1);
    } else if (point <= 0) {
        snprintf(text, sizeof text, "0.%.*s%s", -point, zeros, digits);
    } else if (point >= count) {
        snprintf(text, sizeof text, "%s%.*s.0", digits, point - count, zeros);
    } else {
        snprintf(text, sizeof text, "%.*s.%s", point, digits, digits + point);
    }
    append_string(jinja, output, text);
}

void append_integer(Jinja *jinja, Writing *output, int64_t number)
{
    char digits[24];

    snprintf(digits, sizeof digits, "%" PRId64, number);
    append_string(jinja, output, digits);
}

/* Returns a byte in lower case, or '\0' past the end. */
static int lower_at(Text text, size_t offset)
{
    return offset < text.size ? tolower((unsigned char)text.data[offset]) : '\0';
}

/* Returns a digit's value, or a value above every base if the byte is not a digit. */
static int digit_at(Text text, size_t offset)
{
    int letter = lower_at(text, offset);

    return isdigit(letter) ? letter - '0' : letter >= 'a' && letter <= 'z' ? letter - 'a' + 10 : 99;
}

size_t span_digits(Text text, int base)
{
    size_t size = 0;

    while (digit_at(text, size) < base ||
           (size > 0 && lower_at(text, size) == '_' && digit_at(text, size + 1) < base)) {
        size++;
    }
    return size;
}

int base_of_prefix(Text text)
{
    int letter = lower_at(text, 0) == '0' ? lower_at(text, 1) : '\0';

    return letter == 'x' ? 16 : letter == 'o' ? 8 : letter == 'b' ? 2 : 0;
}

const Value *refuse_large_integer(Jinja *jinja)
{
    return refuse(jinja, "an integer of over 64 bits");
}

static bool take_minus(Text *text)
{
    int sign = lower_at(*text, 0);

    *text = text_after(*text, sign == '-' || sign == '+');
    return sign == '-';
}

/* Python also reads the digits of other scripts, whose values utf8proc does not have. */
static Text strip_number(Jinja *jinja, Text text)
{
    if (!spend_each(jinja, text.size, CHARACTER_COST)) {
        return text_of("");
    }

    for (Text rest = text; rest.size > 0;) {
        int32_t character = take_first(&rest);

        if (character > '9' && utf8proc_category(character) == UTF8PROC_CATEGORY_ND) {
            refuse(jinja, "reading a number with digits beyond ASCII");
            break;
        }
    }
    return strip_end(strip_start(text, NULL), NULL);
}

const Value *parse_integer(Jinja *jinja, Text text, int base)
{
    Text rest = strip_number(jinja, text);
    int sign = take_minus(&rest) ? -1 : 1;
    int64_t number = 0;

    if (base_of_prefix(rest) != 0 && (base == 0 || base == base_of_prefix(rest))) {
        base = base_of_prefix(rest);
        rest = text_after(rest, lower_at(rest, 2) == '_' ? 3 : 2);
    }
    base = base == 0 ? 10 : base;
    if (rest.size == 0 || span_digits(rest, base) < rest.size) {
        return NULL;
    }

    for (size_t offset = 0; offset < rest.size; offset++) {
        if (rest.data[offset] != '_' &&
            (__builtin_mul_overflow(number, base, &number) ||
             __builtin_add_overflow(number, sign * digit_at(rest, offset), &number))) {
            return refuse_large_integer(jinja);
        }
    }
    return make_integer(jinja, number);
}

static bool take_digits(Text *text)
{
    size_t size = span_digits(*text, 10);

    *text = text_after(*text, size);
    return size > 0;
}

static bool is_word(Text text, const char *word)
{
    return text.size == strlen(word) && strncasecmp(text.data, word, text.size) == 0;
}

/* strtod takes more than Python does, such as "0x1p3". */
static bool is_float(Text text)
{
    take_minus(&text);
    if (is_word(text, "inf") || is_word(text, "infinity") || is_word(text, "nan")) {
        return true;
    }

    bool has_digits = take_digits(&text);
    if (lower_at(text, 0) == '.') {
        text = text_after(text, 1);
        has_digits |= take_digits(&text);
    }
    if (lower_at(text, 0) == 'e') {
        text = text_after(text, 1);
        take_minus(&text);
        has_digits &= take_digits(&text);
    }
    return has_digits && text.size == 0;
}

const Value *parse_float(Jinja *jinja, Text text)
{
    Text number = strip_number(jinja, text);
    char *plain =
        is_float(number) && spend(jinja, FLOAT_COST) ? reserve(jinja, text.size + 1) : NULL;
    size_t size = 0;

    if (plain == NULL) {
        return NULL;
    }
    for (size_t offset = 0; offset < number.size; offset++) {
        if (number.data[offset] != '_') {
            plain[size++] = number.data[offset];
        }
    }
    return make_float(jinja, strtod(plain, NULL));
}

const Value *truncate_float(Jinja *jinja, double number)
{
    if (!isfinite(number)) {
        return fail(jinja, "%g is no integer", number);
    }
    return number >= -0x1p63 && number < 0x1p63 ? make_integer(jinja, (int64_t)number)
                                                : refuse_large_integer(jinja);
}
