#include "common/json/json.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/json/json_memory.h"
#include "common/json/long_numbers.h"
#include "common/log.h"
#include "common/utf8.h"

#define EXCERPT_SIZE 100

/* Jansson takes this many bytes for a number in a list. Other values take multiples of it. */
#define NUMBER_SIZE 48
enum {
    STRING_WEIGHT = 2,
    LIST_WEIGHT = 3,
    OBJECT_WEIGHT = 5,
};

typedef struct {
    Text rest;
    JsonProgress progress;
} Reading;

static size_t read_more(void *buffer, size_t capacity, void *context)
{
    Reading *reading = context;
    size_t size = json_memory_has_failed() ? 0 : smaller(capacity, reading->rest.size);

    memcpy(buffer, reading->rest.data, size);
    reading->rest = text_after(reading->rest, size);
    if (reading->progress.report != NULL) {
        reading->progress.report(reading->progress.context, reading->rest.size);
    }
    return size;
}

/* `type` is JSON_OBJECT or JSON_ARRAY. */
static Status parse_as(json_type type, Text text, size_t flags, JsonProgress progress,
                       json_error_t *error, json_t **value)
{
    TRY(skip_byte_order_mark(&text));
    if (text.size == 0) {
        return failure(STATUS_INVALID_ARGUMENT, "empty, where JSON was expected");
    }

    json_memory_watch();
    json_t *parsed = json_load_callback(read_more, &(Reading){text, progress}, flags, error);
    json_memory_end_watch();
    if (json_memory_has_failed()) {
        json_decref(parsed);
        *error = (json_error_t){0};
        return out_of_memory("JSON");
    }
    if (parsed == NULL) {
        return failure(STATUS_INVALID_ARGUMENT, "not valid JSON in UTF-8: %s, at line %d",
                       error->text, error->line);
    }
    if (json_typeof(parsed) != type) {
        json_decref(parsed);
        return failure(STATUS_INVALID_ARGUMENT, "a JSON %s was expected",
                       type == JSON_OBJECT ? "object" : "list");
    }

    *value = parsed;
    return success();
}

Status json_parse_list(Text text, json_t **list)
{
    return parse_as(JSON_ARRAY, text, 0, (JsonProgress){0}, &(json_error_t){0}, list);
}

Status json_parse_object(Text text, size_t flags, json_t **object)
{
    return parse_as(JSON_OBJECT, text, flags, (JsonProgress){0}, &(json_error_t){0}, object);
}

Status json_parse_request(Text text, JsonProgress progress, json_t *long_numbers, json_t **object)
{
    Placeholders placeholders = {0};
    json_t *parsed = NULL;
    Status status = long_numbers_hide(text, &placeholders);

    if (placeholders.text.size > 0) {
        text = text_of_buffer(&placeholders.text);
        progress = (JsonProgress){0};
    }
    if (!failed(status)) {
        status = parse_as(JSON_OBJECT, text, JSON_ALLOW_NUL, progress, &(json_error_t){0}, &parsed);
    }
    if (!failed(status)) {
        status = long_numbers_restore(&placeholders, parsed, long_numbers);
    }
    if (!failed(status)) {
        *object = json_incref(parsed);
    }
    json_decref(parsed);
    buffer_free(&placeholders.text);
    return status;
}

size_t json_end_of_string(Text text, size_t start)
{
    size_t at = start + 1;

    while (at < text.size && text.data[at] != '"') {
        at += text.data[at] == '\\' ? 2 : 1;
    }
    return at;
}

Status json_check_values(Text text, size_t *tree_size)
{
    size_t count = 0;
    bool was_in_word = false; /* A number, true, false or null. */

    for (size_t at = 0; at < text.size && count <= MAX_JSON_VALUES; at++) {
        char next = text.data[at];
        bool is_in_word = false;

        if (next == '"') {
            count += STRING_WEIGHT;
            at = json_end_of_string(text, at);
        } else if (next == '[' || next == '{') {
            count += next == '[' ? LIST_WEIGHT : OBJECT_WEIGHT;
        } else if (next > ' ' && next != ',' && next != ':' && next != ']' && next != '}') {
            is_in_word = true;
            count += !was_in_word;
        }
        was_in_word = is_in_word;
    }

    if (count > MAX_JSON_VALUES) {
        return failure(STATUS_INVALID_ARGUMENT,
                       "over the limit of %zu JSON values, where a string counts as %d, a list as "
                       "%d and an object as %d",
                       MAX_JSON_VALUES, STRING_WEIGHT, LIST_WEIGHT, OBJECT_WEIGHT);
    }
    *tree_size = count * NUMBER_SIZE + text.size;
    return success();
}

Status json_take_room(Text text, size_t *room)
{
    size_t tree_size = 0;

    TRY(json_check_values(text, &tree_size));
    if (tree_size > *room) {
        return failure(STATUS_INVALID_ARGUMENT,
                       "the JSON in a request's strings is over the limit of %zu MiB once parsed",
                       MAX_EMBEDDED_JSON / MEBIBYTE);
    }
    *room -= tree_size;
    return success();
}

Status json_parse_embedded(Text text, size_t *room, json_t *long_numbers, json_t **object)
{
    TRY(json_take_room(text, room));
    return json_parse_request(text, (JsonProgress){0}, long_numbers, object);
}

Status json_parse_config(const char *name, Text text, json_t **object)
{
    size_t flags = JSON_REJECT_DUPLICATES;

    for (;;) {
        json_error_t error = {0};
        Status status = parse_as(JSON_OBJECT, text, flags, (JsonProgress){0}, &error, object);
        enum json_error_code cause = failed(status) ? json_error_code(&error) : json_error_unknown;

        if (cause == json_error_duplicate_key) {
            log_warning("%s: %s, at line %d; only the last of its values counts", name, error.text,
                        error.line);
            flags &= ~(size_t)JSON_REJECT_DUPLICATES;
        } else if (cause == json_error_numeric_overflow && !(flags & JSON_DECODE_INT_AS_REAL)) {
            flags |= JSON_DECODE_INT_AS_REAL; /* Python writes integers of any size. */
        } else {
            return status;
        }
    }
}

json_t *json_field(const json_t *object, const char *name)
{
    json_t *value = json_object_get(object, name);

    return json_is_null(value) ? NULL : value;
}

bool json_is_unset(const json_t *value)
{
    if (json_is_number(value) || json_is_true(value)) {
        return false;
    }
    return json_string_length(value) + json_array_size(value) + json_object_size(value) == 0;
}

void json_list_append(json_t **list, json_t *item)
{
    if (json_array_append_new(*list, item) != 0) {
        json_decref(*list);
        *list = NULL;
    }
}

void json_object_put(json_t **object, Text key, json_t *value)
{
    if (json_object_setn_new(*object, key.data, key.size, value) != 0) {
        json_decref(*object);
        *object = NULL;
    }
}

json_t *json_object_join(json_t *object, json_t *fields)
{
    if (json_object_update_new(object, fields) != 0) {
        json_decref(object);
        return NULL;
    }
    return object;
}

json_t *json_copy_or_empty(json_t *object)
{
    return object != NULL ? json_object_join(json_object(), json_incref(object)) : json_object();
}

json_t *ids_to_json(const uint32_t *ids, size_t count)
{
    json_t *list = json_array();

    for (size_t index = 0; index < count && list != NULL; index++) {
        json_list_append(&list, json_integer(ids[index]));
    }
    return list;
}

bool json_list_has(const json_t *list, const json_t *value)
{
    for (size_t index = 0; index < json_array_size(list); index++) {
        if (json_equal(json_array_get(list, index), value)) {
            return true;
        }
    }
    return false;
}

bool json_field_is(const json_t *object, const char *name, const char *string)
{
    const char *value = json_string_value(json_object_get(object, name));

    return value != NULL && strcmp(value, string) == 0;
}

Text json_text(const json_t *value)
{
    return (Text){json_is_string(value) ? json_string_value(value) : "", json_string_length(value)};
}

Status json_get_bool(const json_t *object, const char *name, bool *value)
{
    const json_t *field = json_field(object, name);

    if (field != NULL) {
        if (!json_is_boolean(field)) {
            return json_wrong_field(object, name, "true or false");
        }
        *value = json_is_true(field);
    }
    return success();
}

Status json_get_number(const json_t *object, const char *name, double *value)
{
    const json_t *field = json_field(object, name);

    if (field != NULL) {
        if (!json_is_number(field) || fabs(json_number_value(field)) > 1e30) {
            return json_wrong_field(object, name, "a number of ordinary size");
        }
        *value = json_number_value(field);
    }
    return success();
}

Status json_get_string(const json_t *object, const char *name, const char **value)
{
    const json_t *field = json_field(object, name);

    if (field != NULL) {
        if (!json_is_string(field)) {
            return json_wrong_field(object, name, "a string");
        }
        *value = json_string_value(field);
    }
    return success();
}

bool json_as_index(const json_t *value, size_t most, size_t *index)
{
    /* Tools that pass a config through floating point write 8.0 for 8. */
    double number = json_is_number(value) ? json_number_value(value) : -1;

    if (number < 0 || number > (double)most || number > 0x1p53 || number != floor(number)) {
        return false;
    }
    *index = (size_t)number;
    return true;
}

Status json_get_size(const json_t *object, const char *name, size_t most, size_t *value)
{
    const json_t *field = json_field(object, name);

    if (field != NULL && (!json_as_index(field, most, value) || *value == 0)) {
        char expected[64];
        snprintf(expected, sizeof expected, "a whole number from 1 to %zu", most);
        return json_wrong_field(object, name, expected);
    }
    return success();
}

typedef struct {
    char text[EXCERPT_SIZE + sizeof "..."];
    size_t size;
} Excerpt;

/* Returning -1 stops Jansson once the excerpt is full. */
static int add_to_excerpt(const char *data, size_t size, void *context)
{
    Excerpt *excerpt = context;
    size_t taken = smaller(size, EXCERPT_SIZE - excerpt->size);

    memcpy(excerpt->text + excerpt->size, data, taken);
    excerpt->size += taken;
    if (taken < size) {
        memcpy(excerpt->text + excerpt->size, "...", sizeof "...");
        return -1;
    }
    return 0;
}

static Excerpt excerpt_of(const json_t *value)
{
    Excerpt excerpt = {0};

    json_dump_callback(value, add_to_excerpt, &excerpt, JSON_ENCODE_ANY | JSON_REAL_PRECISION(12));
    return excerpt.size > 0 ? excerpt : (Excerpt){"missing"};
}

Status json_wrong_field(const json_t *object, const char *name, const char *expected)
{
    return status_about(name,
                        failure(STATUS_INVALID_ARGUMENT, "'%.200s' is %s, but must be %s", name,
                                excerpt_of(json_object_get(object, name)).text, expected));
}

Status json_unsupported_field(const json_t *object, const char *name, const char *remedy)
{
    return status_about(name,
                        failure(STATUS_UNIMPLEMENTED, "'%.200s' is %s, which is not supported: %s",
                                name, excerpt_of(json_object_get(object, name)).text, remedy));
}

bool name_in(const char *name, const char *names)
{
    while (*names != '\0') {
        size_t size = strcspn(names, " ");
        if (text_equals(text_of(name), (Text){names, size})) {
            return true;
        }
        names += size + (names[size] == ' ');
    }
    return false;
}
