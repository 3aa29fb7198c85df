#include "common/json/exact_json.h"

#include <float.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/json/long_numbers.h"

/* The write functions return false when out of memory: a Status per level would fill the stack. */
typedef struct {
    Buffer *buffer;
    const json_t *long_numbers;
} Writer;

static int write_piece(const char *data, size_t size, void *buffer)
{
    return failed(buffer_append(buffer, data, size)) ? -1 : 0;
}

static bool write_text(const Writer *writer, Text text)
{
    return write_piece(text.data, text.size, writer->buffer) == 0;
}

/* Returns the fewest digits, from 15 to 17, that parse back to the same double. */
static size_t precision_of(double number)
{
    int digits = DBL_DIG;

    for (char text[32]; digits < DBL_DECIMAL_DIG; digits++) {
        snprintf(text, sizeof text, "%.*g", digits, number);
        if (strtod(text, NULL) == number) {
            break;
        }
    }
    return (size_t)digits;
}

static bool write_scalar(const Writer *writer, const json_t *value)
{
    Text spelling = long_number_spelling(writer->long_numbers, value);
    size_t precision = json_is_real(value) ? precision_of(json_real_value(value)) : 0;

    return spelling.size > 0
               ? write_text(writer, spelling)
               : json_dump_callback(value, write_piece, writer->buffer,
                                    JSON_ENCODE_ANY | JSON_REAL_PRECISION(precision)) == 0;
}

static bool write_key(const Writer *writer, void *field)
{
    json_t *key = json_stringn(json_object_iter_key(field), json_object_iter_key_len(field));
    bool is_whole = write_scalar(writer, key) && write_text(writer, text_of(":"));

    json_decref(key);
    return is_whole;
}

/* Jansson's limit on nesting bounds the recursion. */
// NOLINTNEXTLINE(misc-no-recursion)
static bool write_value(const Writer *writer, json_t *value)
{
    bool is_list = json_is_array(value);
    void *field = json_object_iter(value);

    if (!is_list && !json_is_object(value)) {
        return write_scalar(writer, value);
    }

    bool is_whole = write_text(writer, text_of(is_list ? "[" : "{"));
    for (size_t index = 0; is_whole && (field != NULL || index < json_array_size(value)); index++) {
        json_t *member = is_list ? json_array_get(value, index) : json_object_iter_value(field);

        is_whole = write_text(writer, text_of(index > 0 ? "," : "")) &&
                   (is_list || write_key(writer, field)) && write_value(writer, member);
        field = json_object_iter_next(value, field);
    }
    return is_whole && write_text(writer, text_of(is_list ? "]" : "}"));
}

Status append_exact_json(Buffer *buffer, json_t *value, const json_t *long_numbers)
{
    bool is_whole = write_value(&(Writer){buffer, long_numbers}, value);

    json_decref(value);
    return is_whole ? success() : out_of_memory("a response");
}
