/*
 * Helpers for reading and building JSON with Jansson.
 *
 * The json_get_* functions treat a missing field and null alike: they leave `value` unchanged. A
 * field of the wrong type fails with a message that names it.
 */
#pragma once

#include <jansson.h>

#include "common/buffer.h"
#include "common/sizes.h"

#define MAX_CONFIG_SIZE (16 * MEBIBYTE)

/*
 * The most values in a request's JSON. They are weighted by their memory: a number counts as 1, a
 * string or a key as 2, a list as 3 and an object as 5.
 */
#define MAX_JSON_VALUES ((size_t)1 << 22)

/* The caller releases `object` with json_decref. `flags` are Jansson's. */
Status json_parse_object(Text text, size_t flags, json_t **object);
Status json_parse_list(Text text, json_t **list);

/* The parser reports how many bytes are still unread, so that the caller can free the others. */
typedef struct {
    void (*report)(void *context, size_t unread_size);
    void *context;
} JsonProgress;

/*
 * Parses a caller's JSON, whose strings may hold NULs and whose numbers may have any size.
 * `long_numbers` is the table of long_numbers.h, or NULL.
 */
Status json_parse_request(Text text, JsonProgress progress, json_t *long_numbers, json_t **object);

/* Returns the offset of the closing quote of the string at `start`; >= text.size if it has none. */
size_t json_end_of_string(Text text, size_t start);

/*
 * Checks a request's JSON against MAX_JSON_VALUES before it is parsed, since the three bytes "{},"
 * become 240 in memory. Sets `tree_size` to about the most memory that the parsed tree will take.
 */
Status json_check_values(Text text, size_t *tree_size);

/*
 * json_parse_embedded parses JSON that a request has inside a string, such as a schema or a tool
 * call's arguments. It subtracts the tree's size from `room`, which starts at this for each prompt.
 */
#define MAX_EMBEDDED_JSON (32 * MEBIBYTE)
Status json_parse_embedded(Text text, size_t *room, json_t *long_numbers, json_t **object);

/* Checks the limits and subtracts from `room` as json_parse_embedded does, but does not parse. */
Status json_take_room(Text text, size_t *room);

/*
 * Parses a file that people edit. A field that they add may already be there further down, so a
 * repeated key logs a warning, which calls the file `name`.
 */
Status json_parse_config(const char *name, Text text, json_t **object);

/* Returns NULL if the field is missing or null. */
json_t *json_field(const json_t *object, const char *name);

/* Whether the value is missing, null, false, or an empty string, list or object. */
bool json_is_unset(const json_t *value);

/*
 * Appends the item, and takes ownership of it. If that fails, the list is released and set to NULL,
 * which in turn fails whatever it is added to.
 */
void json_list_append(json_t **list, json_t *item);

/* Like json_list_append, for a field of an object. */
void json_object_put(json_t **object, Text key, json_t *value);

/* Adds `fields` to `object`, which it returns. Takes ownership of both; NULL if out of memory. */
json_t *json_object_join(json_t *object, json_t *fields);

/* Returns a shallow copy, or an empty object for NULL. json_copy drops fields if out of memory. */
json_t *json_copy_or_empty(json_t *object);

/* Returns NULL if out of memory. */
json_t *ids_to_json(const uint32_t *ids, size_t count);

bool json_list_has(const json_t *list, const json_t *value);

/* Whether the field is this string. */
bool json_field_is(const json_t *object, const char *name, const char *string);

/* Returns a string's bytes, or an empty text for any other value. */
Text json_text(const json_t *value);

Status json_get_bool(const json_t *object, const char *name, bool *value);
Status json_get_number(const json_t *object, const char *name, double *value);
Status json_get_string(const json_t *object, const char *name, const char **value);

/* The field must be a whole number from 1 to `most`. */
Status json_get_size(const json_t *object, const char *name, size_t most, size_t *value);

/* Whether `value` is a whole number from 0 to `most`. */
bool json_as_index(const json_t *value, size_t most, size_t *index);

/* INVALID_ARGUMENT: "'name' is <value>, but must be <expected>". */
Status json_wrong_field(const json_t *object, const char *name, const char *expected);

/* UNIMPLEMENTED: "'name' is <value>, which is not supported: <remedy>". */
Status json_unsupported_field(const json_t *object, const char *name, const char *remedy);

/* Whether `name` is one of `names`, a list separated by spaces. */
bool name_in(const char *name, const char *names);
