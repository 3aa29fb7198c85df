/*
 * Reading JSON configs with Jansson.
 *
 * The getters treat a missing field and null alike: they leave `value` at its default. A field of
 * the wrong type fails, by name.
 */
#pragma once

#include <jansson.h>

#include "common/buffer.h"
#include "common/sizes.h"

#define MAX_CONFIG_SIZE (16 * MEBIBYTE)

/* Of numbers. A string or a key counts as 2, a list as 3 and an object as 5, as their sizes do. */
#define MAX_JSON_VALUES ((size_t)1 << 22)

/* The caller releases `object` with json_decref. `flags` are Jansson's. */
Status json_parse_object(Text text, size_t flags, json_t **object);

/* It hears again and again how many bytes are unread. The others are no longer needed. */
typedef struct {
    void (*report)(void *context, size_t unread_size);
    void *context;
} JsonProgress;

/*
 * Parses a caller's JSON, whose strings may hold NULs and whose numbers may have any size.
 * `long_numbers` is the table of long_numbers.h, or NULL.
 */
Status json_parse_request(Text text, JsonProgress progress, json_t *long_numbers, json_t **object);

/* The offset of the quote that ends the string which starts at `start`, or one past the text. */
size_t json_end_of_string(Text text, size_t start);

/*
 * For a caller's JSON, before it is parsed: three bytes of text, "{},", become 240 of tree. It
 * fails for more than MAX_JSON_VALUES. `tree_size` is about the most that the tree will take.
 */
Status json_check_values(Text text, size_t *tree_size);

/* For a schema or a call's arguments in a string. `room` starts at this for each prompt. */
#define MAX_EMBEDDED_JSON (32 * MEBIBYTE)
Status json_parse_embedded(Text text, size_t *room, json_t *long_numbers, json_t **object);

/* The first half of json_parse_embedded, which fails only for a limit. */
Status json_take_room(Text text, size_t *room);

/*
 * Parses an object that people edit. A field that they add may be there already, further down,
 * so a repeated key gets a warning. `name` is for that.
 */
Status json_parse_config(const char *name, Text text, json_t **object);

/* NULL if the field is missing or null. */
json_t *json_field(const json_t *object, const char *name);

/* Missing, null, false, or an empty string, list or object. */
bool json_is_unset(const json_t *value);

/* Takes the item. A list that loses one becomes NULL, which fails whatever it is put in. */
void json_list_append(json_t **list, json_t *item);

/* The same for an object's field. */
void json_object_put(json_t **object, Text key, json_t *value);

/* Takes both, and gives the first with the second's fields. NULL for no memory. */
json_t *json_object_join(json_t *object, json_t *fields);

/* A shallow copy of an object, or an empty one for NULL. Unlike json_copy, it loses no field. */
json_t *json_copy_or_empty(json_t *object);

/* NULL for no memory. */
json_t *ids_to_json(const uint32_t *ids, size_t count);

bool json_list_has(const json_t *list, const json_t *value);

/* Whether the field is this string. */
bool json_field_is(const json_t *object, const char *name, const char *string);

/* A string's bytes; empty for any other value. */
Text json_text(const json_t *value);

Status json_get_bool(const json_t *object, const char *name, bool *value);
Status json_get_number(const json_t *object, const char *name, double *value);
Status json_get_string(const json_t *object, const char *name, const char **value);

/* A whole number from 1 to `most`. */
Status json_get_size(const json_t *object, const char *name, size_t most, size_t *value);

/* Whether `value` is a whole number from 0 to `most`. */
bool json_as_index(const json_t *value, size_t most, size_t *index);

/* INVALID_ARGUMENT: "'name' is <value>, but must be <expected>". */
Status json_wrong_field(const json_t *object, const char *name, const char *expected);

/* UNIMPLEMENTED: "'name' is <value>, which is not supported: <remedy>". */
Status json_unsupported_field(const json_t *object, const char *name, const char *remedy);

/* Whether `name` is in a list of names with spaces between them. */
bool name_in(const char *name, const char *names);
