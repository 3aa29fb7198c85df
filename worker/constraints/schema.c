/* The walk, and the keywords that join schemas or list values. */
#include <stdio.h>
#include <stdlib.h>

#include "worker/constraints/schema_walk.h"

/* A grammar reads from left to right, and cannot compare one part of a value with another. */
#define UNENFORCEABLE                                                                          \
    "not if dependentRequired dependentSchemas dependencies contains uniqueItems $dynamicRef " \
    "$recursiveRef unevaluatedProperties unevaluatedItems $id"

enum {
    BYTES_PER_NODE = 64
};

/* NOLINTBEGIN(misc-no-recursion): schemas nest, up to MAX_SCHEMA_DEPTH. */
static json_t *narrow(Walk *walk, json_t *schema);

__attribute__((noinline)) json_t *walk_refuse(Walk *walk, const char *keyword, const char *reason)
{
    walk->failure =
        status_about(keyword, failure(STATUS_UNIMPLEMENTED, "'%s' at %.600s %s", keyword,
                                      text_of_buffer(&walk->place).data, reason));
    return NULL;
}

__attribute__((noinline)) static bool extend_place(Walk *walk, const char *first,
                                                   const char *second)
{
    return !failed(buffer_append_string(&walk->place, first)) &&
           !failed(buffer_append_string(&walk->place, second));
}

json_t *narrow_under(Walk *walk, const char *keyword, const char *name, json_t *schema)
{
    size_t size = walk->place.size;
    bool has_place =
        extend_place(walk, "/", keyword) && (name == NULL || extend_place(walk, "/", name));
    json_t *narrowed = has_place ? narrow(walk, schema) : NULL;

    walk->place.size = size;
    walk->place.data[size] = '\0';
    return narrowed;
}

json_t *narrow_item(Walk *walk, const char *keyword, size_t index, json_t *schema)
{
    char name[24];

    snprintf(name, sizeof name, "%zu", index);
    return narrow_under(walk, keyword, name, schema);
}

static bool spend(Walk *walk, size_t nodes)
{
    bool has_enough = nodes <= *walk->options.nodes;

    *walk->options.nodes -= smaller(nodes, *walk->options.nodes);
    return has_enough || walk_refuse(walk, "schema", "is past the limit of 20000 parts");
}

/* Keywords beside a list of alternatives are paid for again with each of them. */
static size_t count_own_nodes(json_t *schema)
{
    static const char *const lists[] = {"enum", "const", "required", "pattern"};
    json_t *properties = json_object_get(schema, "properties");
    size_t nodes =
        1 + json_object_size(properties) + json_array_size(json_object_get(schema, "enum"));
    size_t bytes = 0;
    const char *name = NULL;
    json_t *property = NULL;

    for (size_t index = 0; index < COUNT_OF(lists); index++) {
        bytes += json_dumpb(json_object_get(schema, lists[index]), NULL, 0, JSON_ENCODE_ANY);
    }
    json_object_foreach (properties, name, property) {
        bytes += text_of(name).size;
    }
    return nodes + bytes / BYTES_PER_NODE;
}

static json_t *siblings_of(json_t *schema, const char *keyword)
{
    json_t *siblings = json_copy(schema);

    json_object_del(siblings, keyword);
    return siblings;
}

/* A schema may refer to itself, so its name is given out before it is narrowed. */
static bool define(Walk *walk, json_t *schema, const char *key)
{
    json_t *reference = json_object_get(schema, "$ref");
    json_t *target = schema_resolve(walk->root, reference);
    if (target == NULL) {
        return walk_refuse(walk, "$ref", "must point into this schema, as #/$defs/Name does");
    }

    json_t *siblings = siblings_of(schema, "$ref");
    json_t *merged = siblings != NULL ? schema_merge(walk, "$ref", target, siblings) : NULL;
    Buffer place = walk->place;
    char name[24];

    snprintf(name, sizeof name, "%zu", json_object_size(walk->names));
    walk->place = (Buffer){0};
    bool is_defined = merged != NULL && put(walk->names, key, json_sprintf("#/$defs/%s", name)) &&
                      extend_place(walk, json_string_value(reference), "") &&
                      put(json_object_get(walk->result, "$defs"), name, narrow(walk, merged));

    buffer_free(&walk->place);
    walk->place = place;
    json_decref(siblings);
    json_decref(merged);
    return is_defined;
}

static json_t *narrow_reference(Walk *walk, json_t *schema)
{
    char *key = json_dumps(schema, JSON_COMPACT);
    bool is_defined = key != NULL && spend(walk, text_of(key).size / BYTES_PER_NODE) &&
                      (json_object_get(walk->names, key) != NULL || define(walk, schema, key));
    json_t *narrowed =
        is_defined ? json_pack("{sO}", "$ref", json_object_get(walk->names, key)) : NULL;

    free(key);
    return narrowed;
}

static bool is_filled_list(Walk *walk, const json_t *schema, const char *keyword)
{
    size_t count = json_array_size(json_object_get(schema, keyword));

    return count > 0 ? name_in(keyword, "enum") || spend(walk, count)
                     : walk_refuse(walk, keyword, "must be a list of at least one") != NULL;
}

static json_t *narrow_all_of(Walk *walk, json_t *schema)
{
    json_t *parts = json_object_get(schema, "allOf");
    json_t *merged = is_filled_list(walk, schema, "allOf") ? siblings_of(schema, "allOf") : NULL;

    for (size_t index = 0; index < json_array_size(parts) && merged != NULL; index++) {
        json_t *so_far = merged;

        merged = schema_merge(walk, "allOf", so_far, json_array_get(parts, index));
        json_decref(so_far);
    }

    json_t *narrowed = merged != NULL ? narrow_under(walk, "allOf", NULL, merged) : NULL;
    json_decref(merged);
    return narrowed;
}

/* Each alternative, together with the keywords that stand beside the list. */
static json_t *alternatives_of(Walk *walk, json_t *schema, const char *keyword)
{
    json_t *given = json_object_get(schema, keyword);
    json_t *siblings = is_filled_list(walk, schema, keyword) ? siblings_of(schema, keyword) : NULL;
    json_t *alternatives = json_array();
    bool is_whole = siblings != NULL;

    for (size_t index = 0; index < json_array_size(given) && is_whole; index++) {
        json_t *merged = schema_merge(walk, keyword, json_array_get(given, index), siblings);

        is_whole = json_array_append_new(alternatives, merged) == 0;
    }
    json_decref(siblings);
    return kept_if(is_whole, alternatives);
}

static bool require_tag(Walk *walk, json_t *alternatives, size_t index, const char *tag)
{
    json_t *demand = json_pack("{s[s]}", "required", tag);
    json_t *merged = demand != NULL
                         ? schema_merge(walk, "oneOf", json_array_get(alternatives, index), demand)
                         : NULL;

    json_decref(demand);
    return json_array_set_new(alternatives, index, merged) == 0;
}

/* Objects that only a tag tells apart must have it, even where it has a default. */
static bool make_exclusive(Walk *walk, json_t *alternatives)
{
    for (size_t second = 1; second < json_array_size(alternatives); second++) {
        for (size_t first = 0; first < second; first++) {
            const char *tag = NULL;

            if (!schemas_are_disjoint(walk, json_array_get(alternatives, first),
                                      json_array_get(alternatives, second), &tag)) {
                return walk_refuse(walk, "oneOf",
                                   "has parts that one value may satisfy together; give each its "
                                   "own type or constant, or use 'anyOf'");
            }
            if (tag != NULL && (!require_tag(walk, alternatives, second, tag) ||
                                !require_tag(walk, alternatives, first, tag))) {
                return false;
            }
        }
    }
    return true;
}

static json_t *narrow_alternatives(Walk *walk, json_t *schema, const char *keyword)
{
    json_t *alternatives = alternatives_of(walk, schema, keyword);
    json_t *narrowed = json_array();
    bool is_whole = alternatives != NULL;

    /* Where that fails, a lenient walk still holds a value to one of them. */
    if (is_whole && name_in(keyword, "oneOf")) {
        is_whole = make_exclusive(walk, alternatives) || walk->options.is_lenient;
    }

    for (size_t index = 0; index < json_array_size(alternatives) && is_whole; index++) {
        json_t *alternative = json_array_get(alternatives, index);

        if (schema_types(walk, walk->root, alternative) != 0) {
            is_whole = json_array_append_new(narrowed,
                                             narrow_item(walk, keyword, index, alternative)) == 0;
        }
    }
    json_decref(alternatives);

    if (is_whole && json_array_size(narrowed) == 0) {
        is_whole = walk_refuse(walk, keyword, "has no part that a value can satisfy");
    }
    return json_pack("{so}", "anyOf", kept_if(is_whole, narrowed));
}

static bool is_constant(const json_t *schema, const json_t *value)
{
    const json_t *constant = json_object_get(schema, "const");

    return constant == NULL || json_equal(constant, value);
}

static json_t *narrow_values(Walk *walk, json_t *schema)
{
    json_t *list = json_object_get(schema, "enum");
    const char *keyword = NULL;
    json_t *value = NULL;
    unsigned types = 0;

    json_object_foreach (schema, keyword, value) {
        if (!name_in(keyword, "enum const type format")) {
            return walk_refuse(walk, keyword, "cannot be enforced beside 'enum' or 'const'");
        }
    }
    if (list != NULL && !is_filled_list(walk, schema, "enum")) {
        return NULL;
    }
    schema_stated_types(schema, &types);

    json_t *kept = json_array();
    bool is_whole = true;
    for (size_t index = 0; index < larger(json_array_size(list), 1) && is_whole; index++) {
        value = list != NULL ? json_array_get(list, index) : json_object_get(schema, "const");
        is_whole = !(type_of_value(value) & types) || !is_constant(schema, value) ||
                   json_array_append(kept, value) == 0;
    }
    if (is_whole && json_array_size(kept) == 0) {
        is_whole = walk_refuse(walk, list != NULL ? "enum" : "const",
                               "has no value that the keywords beside it allow");
    }
    return json_pack("{so}", "enum", kept_if(is_whole, kept));
}

static bool has(const json_t *schema, const char *keyword)
{
    return json_object_get(schema, keyword) != NULL;
}

static json_t *narrow_assertions(Walk *walk, json_t *schema)
{
    const char *keyword = NULL;
    json_t *value = NULL;

    if (json_object_size(schema) == 0) {
        return json_object();
    }
    if (walk->depth > MAX_SCHEMA_DEPTH) {
        return walk_refuse(walk, "schema", "nests over the limit of 128 levels");
    }
    if (!spend(walk, *walk->options.nodes > 0 ? count_own_nodes(schema) : 1)) {
        return NULL;
    }

    json_object_foreach (schema, keyword, value) {
        if (name_in(keyword, UNENFORCEABLE)) {
            return walk_refuse(walk, keyword, "cannot be enforced");
        }
    }
    if (!schema_stated_types(schema, &(unsigned){0})) {
        return walk_refuse(walk, "type", "must name one or more of JSON's types");
    }

    if (has(schema, "$ref")) {
        return narrow_reference(walk, schema);
    }
    if (has(schema, "allOf")) {
        return narrow_all_of(walk, schema);
    }
    if (has(schema, "anyOf") || has(schema, "oneOf")) {
        return narrow_alternatives(walk, schema, has(schema, "anyOf") ? "anyOf" : "oneOf");
    }
    return has(schema, "enum") || has(schema, "const") ? narrow_values(walk, schema)
                                                       : narrow_by_type(walk, schema);
}

/* A lenient walk tries again without the keyword at fault, and in the end without any. */
static bool forgive(Walk *walk, json_t **assertions)
{
    if (!walk->options.is_lenient || !failed(walk->failure)) {
        return false;
    }

    walk->failure.code = STATUS_OK;
    if (json_object_del(*assertions, walk->failure.parameter) != 0) {
        json_decref(*assertions);
        *assertions = json_object();
    }
    return true;
}

static json_t *narrow(Walk *walk, json_t *schema)
{
    json_t *assertions = schema_assertions(walk, schema);
    json_t *narrowed = NULL;

    walk->depth++;
    do {
        narrowed = assertions != NULL ? narrow_assertions(walk, assertions) : NULL;
    } while (narrowed == NULL && forgive(walk, &assertions));
    walk->depth--;

    json_decref(assertions);
    return narrowed;
}
/* NOLINTEND(misc-no-recursion) */

static bool narrow_root(Walk *walk)
{
    const SchemaOptions *options = &walk->options;
    json_t *start =
        json_pack("{ss ss*}", "$ref", "#", "type", options->is_object ? "object" : NULL);
    json_t *narrowed = start != NULL && extend_place(walk, "#", "") ? narrow(walk, start) : NULL;

    /* A lenient walk may have left out the very keywords that made it an object. */
    if (narrowed != NULL && options->is_object && options->is_lenient &&
        schema_types(walk, walk->result, narrowed) != TYPE_OBJECT) {
        json_decref(narrowed);
        narrowed = json_pack("{ss sb}", "type", "object", "additionalProperties", true);
    }

    json_decref(start);
    return json_object_update_new(walk->result, narrowed) == 0;
}

Status schema_narrow(json_t *schema, const SchemaOptions *options, json_t **narrowed)
{
    Walk walk = {*options, schema, json_pack("{s{}}", "$defs"), json_object()};
    bool is_whole = walk.result != NULL && walk.names != NULL && narrow_root(&walk);

    json_decref(walk.names);
    buffer_free(&walk.place);
    *narrowed = kept_if(is_whole, walk.result);

    if (is_whole) {
        return success();
    }
    return failed(walk.failure) ? walk.failure : out_of_memory("a schema");
}
