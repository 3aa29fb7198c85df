/*
 * What the files that narrow a schema share.
 *
 * The walk recurses, so it keeps its large Status off the stack. A function that fails gives NULL
 * or false, and has set `failure` unless memory ran out. Whatever JSON it gives is the caller's.
 */
#pragma once

#include "worker/constraints/schema.h"

/* Kinds of value, as bits. A "number" is an integer or a fraction. */
typedef enum {
    TYPE_NULL = 1,
    TYPE_BOOLEAN = 2,
    TYPE_OBJECT = 4,
    TYPE_ARRAY = 8,
    TYPE_STRING = 16,
    TYPE_INTEGER = 32,
    TYPE_FRACTION = 64,
    TYPE_ANY = 127,
} Type;

typedef struct {
    SchemaOptions options;
    json_t *root;
    json_t *result; /* It has the narrowed target of each $ref, under "$defs". */
    json_t *names;  /* From a $ref with its siblings, as text, to its name there. */

    Buffer place; /* A JSON pointer to the subschema at hand. */
    size_t depth;
    size_t proof_steps; /* How many have been taken. Past a limit, nothing more is proved. */
    Status failure;     /* Its parameter is the keyword at fault. */
} Walk;

/* schema.c */

/* Always NULL. `reason` goes on from the keyword, as in "must be a list". */
json_t *walk_refuse(Walk *walk, const char *keyword, const char *reason);

/* Narrows a subschema, which lies under `keyword` and then under `name` if that is not NULL. */
json_t *narrow_under(Walk *walk, const char *keyword, const char *name, json_t *schema);
json_t *narrow_item(Walk *walk, const char *keyword, size_t index, json_t *schema);

/* schema_types.c. The schema has no $ref, no enum and no alternatives. */
json_t *narrow_by_type(Walk *walk, json_t *schema);

/* schema_logic.c */

/* A copy of the keywords that rule values out. All others, such as `title`, are annotations. */
json_t *schema_assertions(Walk *walk, json_t *schema);

/* One schema for the values that are valid under both. `keyword` is what brought them together. */
json_t *schema_merge(Walk *walk, const char *keyword, json_t *first, json_t *second);

/* What a local $ref points to, which stays the root's; or NULL, without a failure. */
json_t *schema_resolve(json_t *root, const json_t *reference);

/* `keywords` has spaces between its names. */
bool schema_has_one_of(json_t *schema, const char *keywords);

Type type_of_value(const json_t *value);

/* Of the `type` keyword alone. False if it is malformed. */
bool schema_stated_types(const json_t *schema, unsigned *types);

/* The types that a valid value may have, or more. */
unsigned schema_types(Walk *walk, json_t *root, json_t *schema);

/*
 * Whether it can be shown that no value is valid under both. If that holds only for objects that
 * have a certain property, `tag` is set to its name.
 */
bool schemas_are_disjoint(Walk *walk, json_t *first, json_t *second, const char **tag);

/* Takes the value, which may be NULL. */
static inline bool put(json_t *object, const char *name, json_t *value)
{
    return json_object_set_new(object, name, value) == 0;
}

/* Gives `value` if all went well, and else releases it. */
static inline json_t *kept_if(bool is_whole, json_t *value)
{
    if (!is_whole) {
        json_decref(value);
    }
    return is_whole ? value : NULL;
}
