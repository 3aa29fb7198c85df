#include "common/json/long_numbers.h"

#include <errno.h>
#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/json/json.h"
#include "common/system.h"

enum {
    DOUBLE_DIGITS = 17,       /* No double needs more digits than this. */
    SAFE_EXPONENT_DIGITS = 2, /* With such an exponent, 17 digits are within a double's range. */
};

/* The parts of a number: -WHOLE.FRACTIONe-EXPONENT. */
typedef struct {
    Text spelling;
    Text whole;
    Text fraction;
    Text exponent;
    bool is_valid;
} Number;

static bool take_any(Text *text, const char *characters)
{
    bool is_there = text->size > 0 && text->data[0] != '\0' && strchr(characters, text->data[0]);

    *text = text_after(*text, is_there);
    return is_there;
}

static bool is_digit(char character)
{
    return character >= '0' && character <= '9';
}

static Text take_digits(Text *text)
{
    Text digits = {text->data, 0};

    while (digits.size < text->size && is_digit(text->data[digits.size])) {
        digits.size++;
    }
    *text = text_after(*text, digits.size);
    return digits;
}

/* `text` starts with a digit or a minus. */
static Number read_number(Text text)
{
    Text rest = text_after(text, text.data[0] == '-');
    Number number = {.whole = take_digits(&rest)};

    number.is_valid =
        number.whole.size == 1 || (number.whole.size > 1 && *number.whole.data != '0');
    if (take_any(&rest, ".")) {
        number.fraction = take_digits(&rest);
        number.is_valid &= number.fraction.size > 0;
    }
    if (take_any(&rest, "eE")) {
        take_any(&rest, "+-");
        number.exponent = take_digits(&rest);
        number.is_valid &= number.exponent.size > 0;
    }
    number.spelling = (Text){text.data, text.size - rest.size};
    return number;
}

/* Counts from the first digit that is not 0 to the last. */
static size_t count_significant_digits(const Number *number)
{
    size_t count = 0;
    size_t since_first = 0;

    for (size_t index = 0; index < number->whole.size + number->fraction.size; index++) {
        bool is_zero = index < number->whole.size
                           ? number->whole.data[index] == '0'
                           : number->fraction.data[index - number->whole.size] == '0';

        since_first += since_first > 0 || !is_zero;
        count = is_zero ? count : since_first;
    }
    return count;
}

/* The C library says whether the number is out of range. A byte that is no digit follows it. */
static bool is_long(const Number *number)
{
    bool is_integer = number->fraction.size + number->exponent.size == 0;

    if (number->whole.size + number->fraction.size <= DOUBLE_DIGITS &&
        number->exponent.size <= SAFE_EXPONENT_DIGITS) {
        return false;
    }

    errno = 0;
    if (is_integer) {
        (void)strtoll(number->spelling.data, NULL, 10);
        return errno == ERANGE;
    }
    double value = strtod(number->spelling.data, NULL);
    return (errno == ERANGE && (value == 0 || isinf(value))) ||
           count_significant_digits(number) > DOUBLE_DIGITS;
}

/* Returns the first long number outside a string, or an empty text. */
static Text find_long_number(Text json)
{
    for (size_t at = 0; at < json.size; at++) {
        if (json.data[at] == '"') {
            at = json_end_of_string(json, at);
        } else if (json.data[at] == '-' || is_digit(json.data[at])) {
            Number number = read_number(text_after(json, at));

            /* In an object, a number is never last, so strtod will stop within the text. */
            at += number.spelling.size - 1;
            if (number.is_valid && at + 1 < json.size && is_long(&number)) {
                return number.spelling;
            }
        }
    }
    return text_of("");
}

/* A placeholder is [KEY,"SPELLING"], which is valid JSON in just the places where a number is. */
static Status append_placeholder(Placeholders *placeholders, Text spelling)
{
    char opening[32];

    snprintf(opening, sizeof opening, "[%" JSON_INTEGER_FORMAT ",\"", placeholders->key);
    TRY(buffer_append_string(&placeholders->text, opening));
    TRY(buffer_append(&placeholders->text, spelling.data, spelling.size));
    return buffer_append_string(&placeholders->text, "\"]");
}

Status long_numbers_hide(Text json, Placeholders *placeholders)
{
    Text number = find_long_number(json);

    if (number.size == 0) {
        return success();
    }

    placeholders->key = (json_int_t)(system_random() >> 1);
    for (size_t count = 1; number.size > 0; count++) {
        size_t offset = (size_t)(number.data - json.data);

        if (count > MAX_LONG_NUMBERS) {
            return failure(STATUS_INVALID_ARGUMENT,
                           "over the limit of %d numbers that do not fit in 64 bits",
                           MAX_LONG_NUMBERS);
        }
        TRY(buffer_append(&placeholders->text, json.data, offset));
        TRY(append_placeholder(placeholders, number));
        json = text_after(json, offset + number.size);
        number = find_long_number(json);
    }
    return buffer_append(&placeholders->text, json.data, json.size);
}

static bool is_placeholder(json_int_t key, const json_t *value)
{
    return json_array_size(value) == 2 && json_integer_value(json_array_get(value, 0)) == key;
}

/*
 * The table's key is the real's address. The entry holds the real too, so that no other value can
 * get that address. Returns NULL if out of memory.
 */
static json_t *make_real(const json_t *placeholder, json_t *table)
{
    json_t *spelling = json_array_get(placeholder, 1);
    double value = strtod(json_string_value(spelling), NULL);
    json_t *real = json_real(fmax(-DBL_MAX, fmin(value, DBL_MAX)));
    uintptr_t address = (uintptr_t)real;

    if (table != NULL && json_object_setn_new_nocheck(table, (const char *)&address, sizeof address,
                                                      json_pack("[OO]", real, spelling)) != 0) {
        json_decref(real);
        return NULL;
    }
    return real;
}

/* Returns false if out of memory. Jansson's limit on nesting bounds the recursion. */
// NOLINTNEXTLINE(misc-no-recursion)
static bool restore_within(json_int_t key, json_t *parent, json_t *table)
{
    bool is_whole = true;

    for (size_t index = 0; index < json_array_size(parent) && is_whole; index++) {
        json_t *item = json_array_get(parent, index);

        is_whole = is_placeholder(key, item)
                       ? json_array_set_new(parent, index, make_real(item, table)) == 0
                       : restore_within(key, item, table);
    }
    for (void *field = json_object_iter(parent); field != NULL && is_whole;
         field = json_object_iter_next(parent, field)) {
        json_t *value = json_object_iter_value(field);

        is_whole = is_placeholder(key, value)
                       ? json_object_iter_set_new(parent, field, make_real(value, table)) == 0
                       : restore_within(key, value, table);
    }
    return is_whole;
}

Status long_numbers_restore(const Placeholders *placeholders, json_t *root, json_t *table)
{
    return placeholders->text.size == 0 || restore_within(placeholders->key, root, table)
               ? success()
               : out_of_memory("JSON");
}

Text long_number_spelling(const json_t *table, const json_t *value)
{
    uintptr_t address = (uintptr_t)value;

    return json_text(
        json_array_get(json_object_getn(table, (const char *)&address, sizeof address), 1));
}
