/* Reasoning about schemas as they are written: what they allow, and what two have in common. */
#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "worker/constraints/schema_walk.h"

/* Of drafts 4 to 2020-12. `then`, `minContains` and the like do nothing without one of these. */
#define ASSERTIONS                                                                                 \
    "type enum const $ref allOf anyOf oneOf not if minimum maximum exclusiveMinimum "              \
    "exclusiveMaximum multipleOf minLength maxLength pattern format items prefixItems "            \
    "additionalItems minItems maxItems uniqueItems contains unevaluatedItems properties required " \
    "additionalProperties patternProperties propertyNames minProperties maxProperties "            \
    "unevaluatedProperties dependentRequired dependentSchemas dependencies $dynamicRef "           \
    "$recursiveRef"

enum {
    MAX_PROOF_STEPS = 4000000,
    MAX_PROOF_DEPTH = 16,
    STEPS_PER_PROPERTY = 32, /* For one that is copied, which takes memory too. */
};

static const struct {
    const char *name;
    unsigned types;
} type_names[] = {
    {"null", TYPE_NULL},       {"boolean", TYPE_BOOLEAN}, {"object", TYPE_OBJECT},
    {"array", TYPE_ARRAY},     {"string", TYPE_STRING},   {"number", TYPE_INTEGER | TYPE_FRACTION},
    {"integer", TYPE_INTEGER},
};

static bool may_take_steps(Walk *walk, size_t steps)
{
    walk->proof_steps += steps;
    return walk->proof_steps <= MAX_PROOF_STEPS;
}

json_t *schema_assertions(Walk *walk, json_t *schema)
{
    const char *keyword = NULL;
    json_t *value = NULL;

    if (!json_is_object(schema) && !json_is_true(schema)) {
        return walk_refuse(walk, "schema",
                           json_is_false(schema) ? "allows no value" : "must be an object");
    }

    json_t *assertions = json_object();
    bool is_whole = true;
    json_object_foreach (schema, keyword, value) {
        /* An inner $id changes what a $ref below it points to. */
        bool counts =
            name_in(keyword, ASSERTIONS) || (name_in(keyword, "$id") && schema != walk->root);

        if (counts && !(name_in(keyword, "uniqueItems") && json_is_false(value))) {
            is_whole &= json_object_set(assertions, keyword, value) == 0;
        }
    }
    return kept_if(is_whole, assertions);
}

Type type_of_value(const json_t *value)
{
    switch (json_typeof(value)) {
    case JSON_OBJECT:
        return TYPE_OBJECT;
    case JSON_ARRAY:
        return TYPE_ARRAY;
    case JSON_STRING:
        return TYPE_STRING;
    case JSON_INTEGER:
    case JSON_REAL:
        return fmod(json_number_value(value), 1) == 0 ? TYPE_INTEGER : TYPE_FRACTION;
    case JSON_NULL:
        return TYPE_NULL;
    default:
        return TYPE_BOOLEAN;
    }
}

static unsigned types_named(const json_t *name)
{
    for (size_t index = 0; index < COUNT_OF(type_names); index++) {
        if (text_equals(json_text(name), text_of(type_names[index].name))) {
            return type_names[index].types;
        }
    }
    return 0;
}

bool schema_stated_types(const json_t *schema, unsigned *types)
{
    const json_t *stated = json_object_get(schema, "type");
    bool is_sound = stated == NULL || json_is_array(stated) || types_named(stated) != 0;

    *types = stated == NULL ? TYPE_ANY : types_named(stated);
    for (size_t index = 0; index < json_array_size(stated); index++) {
        is_sound &= types_named(json_array_get(stated, index)) != 0;
        *types |= types_named(json_array_get(stated, index));
    }
    *types = is_sound ? *types : TYPE_ANY;
    return is_sound;
}

static json_t *name_types(unsigned types)
{
    json_t *names = json_array();

    for (size_t index = 0; index < COUNT_OF(type_names); index++) {
        if ((types & type_names[index].types) == type_names[index].types) {
            json_list_append(&names, json_string(type_names[index].name));
        }
    }
    return names;
}

bool schema_has_one_of(json_t *schema, const char *keywords)
{
    const char *keyword = NULL;
    json_t *value = NULL;

    json_object_foreach (schema, keyword, value) {
        if (name_in(keyword, keywords)) {
            return true;
        }
    }
    return false;
}

/* Keywords such as additionalProperties cover whatever their own schema does not name. */
static bool covers_names_of(json_t *schema, json_t *other)
{
    return (schema_has_one_of(schema, "additionalProperties patternProperties") &&
            schema_has_one_of(other, "properties patternProperties")) ||
           (schema_has_one_of(schema, "items additionalItems") &&
            schema_has_one_of(other, "prefixItems items"));
}

static json_t *join_lists(json_t *first, json_t *second)
{
    json_t *joined = json_copy(first);
    bool is_whole = joined != NULL;

    for (size_t index = 0; index < json_array_size(second) && is_whole; index++) {
        is_whole = json_list_has(first, json_array_get(second, index)) ||
                   json_array_append(joined, json_array_get(second, index)) == 0;
    }
    return kept_if(is_whole, joined);
}

static json_t *join_properties(json_t *first, json_t *second)
{
    json_t *joined = json_copy(first);
    bool is_whole = joined != NULL;
    const char *name = NULL;
    json_t *schema = NULL;

    json_object_foreach (second, name, schema) {
        json_t *other = json_object_get(first, name);

        is_whole = is_whole && put(joined, name,
                                   other != NULL ? json_pack("{s[OO]}", "allOf", other, schema)
                                                 : json_incref(schema));
    }
    return kept_if(is_whole, joined);
}

/* One value for a keyword that both schemas have. It is NULL if they conflict. */
static json_t *join(Walk *walk, json_t *first, json_t *second, const char *keyword, bool *conflicts)
{
    json_t *own = json_object_get(first, keyword);
    json_t *other = json_object_get(second, keyword);
    unsigned types[2];

    if (json_equal(own, other) || name_in(keyword, "format")) {
        return json_incref(own);
    }
    if (name_in(keyword, "type") && schema_stated_types(first, &types[0]) &&
        schema_stated_types(second, &types[1])) {
        return name_types(types[0] & types[1]);
    }
    if (name_in(keyword, "required") && json_is_array(own) && json_is_array(other) &&
        may_take_steps(walk, (1 + json_array_size(own)) * (1 + json_array_size(other)))) {
        return join_lists(own, other);
    }
    if (name_in(keyword, "properties") && json_is_object(own) && json_is_object(other) &&
        may_take_steps(walk,
                       STEPS_PER_PROPERTY * (json_object_size(own) + json_object_size(other)))) {
        return join_properties(own, other);
    }
    *conflicts = true;
    return NULL;
}

static bool merge_into(Walk *walk, const char *joiner, json_t *merged, json_t *more)
{
    bool conflicts = covers_names_of(merged, more) || covers_names_of(more, merged);
    const char *culprit = "the same properties or items";
    const char *keyword = NULL;
    json_t *value = NULL;

    json_object_foreach (more, keyword, value) {
        bool is_shared = json_object_get(merged, keyword) != NULL;

        if (conflicts) {
            break;
        }
        if (!put(merged, keyword,
                 is_shared ? join(walk, merged, more, keyword, &conflicts) : json_incref(value))) {
            culprit = keyword;
            if (!conflicts) {
                return false;
            }
        }
    }
    if (!conflicts) {
        return true;
    }

    char reason[128];
    snprintf(reason, sizeof reason, "joins schemas that both have %s, which cannot be enforced",
             culprit);
    return walk_refuse(walk, joiner, reason);
}

json_t *schema_merge(Walk *walk, const char *keyword, json_t *first, json_t *second)
{
    json_t *merged = schema_assertions(walk, first);
    json_t *more = merged != NULL ? schema_assertions(walk, second) : NULL;
    bool is_whole = more != NULL && merge_into(walk, keyword, merged, more);

    json_decref(more);
    return kept_if(is_whole, merged);
}

/* Reads one name of a JSON pointer in a URI, and gives what follows it. */
static const char *read_pointer_name(const char *pointer, char *name, size_t capacity)
{
    size_t size = 0;

    for (; *pointer != '\0' && *pointer != '/' && size + 1 < capacity; pointer++) {
        char next = *pointer;

        if (next == '~' && (pointer[1] == '0' || pointer[1] == '1')) {
            next = *++pointer == '0' ? '~' : '/';
        } else if (next == '%' && isxdigit((uint8_t)pointer[1]) && isxdigit((uint8_t)pointer[2])) {
            next = (char)strtoul((char[]){pointer[1], pointer[2], '\0'}, NULL, 16);
            pointer += 2;
        }
        name[size++] = next;
    }
    name[size] = '\0';
    return pointer;
}

json_t *schema_resolve(json_t *root, const json_t *reference)
{
    const char *pointer = json_text(reference).data;
    json_t *target = *pointer++ == '#' ? root : NULL;

    while (target != NULL && *pointer == '/') {
        char name[512];
        char *end = NULL;

        pointer = read_pointer_name(pointer + 1, name, sizeof name);
        size_t index = strtoul(name, &end, 10);
        target = json_is_array(target) && end > name && *end == '\0'
                     ? json_array_get(target, index)
                     : json_object_get(target, name);
    }
    return target != NULL && *pointer == '\0' ? target : NULL;
}

/* From the schema, or else from what its $ref leads to. */
static json_t *find_keyword(Walk *walk, json_t *schema, const char *keyword)
{
    for (size_t hops = 0; schema != NULL && hops < MAX_PROOF_DEPTH; hops++) {
        json_t *value = json_object_get(schema, keyword);
        if (value != NULL) {
            return value;
        }
        schema = schema_resolve(walk->root, json_object_get(schema, "$ref"));
    }
    return NULL;
}

/* NOLINTNEXTLINE(misc-no-recursion): up to MAX_PROOF_DEPTH. */
static unsigned find_types(Walk *walk, json_t *root, json_t *schema, size_t depth)
{
    static const char *const lists[] = {"enum", "anyOf", "oneOf"};
    const json_t *constant = json_object_get(schema, "const");
    unsigned types = TYPE_ANY;

    if (!json_is_object(schema) || depth > MAX_PROOF_DEPTH || !may_take_steps(walk, 1)) {
        return TYPE_ANY;
    }
    schema_stated_types(schema, &types);
    types &= constant != NULL ? type_of_value(constant) : TYPE_ANY;
    types &=
        find_types(walk, root, schema_resolve(root, json_object_get(schema, "$ref")), depth + 1);

    for (size_t list = 0; list < COUNT_OF(lists); list++) {
        json_t *items = json_object_get(schema, lists[list]);
        unsigned of_items = json_array_size(items) > 0 ? 0 : TYPE_ANY;

        for (size_t index = 0; index < json_array_size(items) && of_items != TYPE_ANY; index++) {
            json_t *item = json_array_get(items, index);

            of_items |= list > 0                  ? find_types(walk, root, item, depth + 1)
                        : may_take_steps(walk, 1) ? type_of_value(item)
                                                  : TYPE_ANY;
        }
        types &= of_items;
    }
    return types;
}

unsigned schema_types(Walk *walk, json_t *root, json_t *schema)
{
    return find_types(walk, root, schema, 0);
}

/* 1 and 1.0 are equal, also inside lists and objects, where Jansson would say otherwise. */
static bool values_may_equal(const json_t *first, const json_t *second)
{
    Type type = type_of_value(first);

    if (json_is_number(first) && json_is_number(second)) {
        return json_number_value(first) == json_number_value(second);
    }
    return type == type_of_value(second) &&
           (type == TYPE_OBJECT || type == TYPE_ARRAY || json_equal(first, second));
}

/* Those that a `const` or an `enum` lists. */
typedef struct {
    const json_t *constant;
    const json_t *list;
    size_t count; /* Zero if there is neither. */
} Values;

static Values values_of(Walk *walk, json_t *schema)
{
    Values values = {find_keyword(walk, schema, "const"), find_keyword(walk, schema, "enum")};

    values.count = values.constant != NULL ? 1 : json_array_size(values.list);
    return values;
}

static const json_t *value_at(const Values *values, size_t index)
{
    return values->constant != NULL ? values->constant : json_array_get(values->list, index);
}

static bool list_different_values(Walk *walk, json_t *first, json_t *second)
{
    Values own = values_of(walk, first);
    Values other = values_of(walk, second);
    size_t pairs = own.count * other.count;

    for (size_t pair = 0; pair < pairs; pair++) {
        if (!may_take_steps(walk, 1) || values_may_equal(value_at(&own, pair % own.count),
                                                         value_at(&other, pair / own.count))) {
            return false;
        }
    }
    return pairs > 0;
}

bool schemas_are_disjoint(Walk *walk, json_t *first, json_t *second, const char **tag)
{
    unsigned common =
        schema_types(walk, walk->root, first) & schema_types(walk, walk->root, second);
    json_t *properties = find_keyword(walk, first, "properties");
    json_t *others = find_keyword(walk, second, "properties");
    const char *name = NULL;
    json_t *property = NULL;

    if (common == 0 || list_different_values(walk, first, second)) {
        return true;
    }

    json_object_foreach (properties, name, property) {
        if (common != TYPE_OBJECT || !may_take_steps(walk, 1)) {
            break;
        }
        if (list_different_values(walk, property, json_object_get(others, name))) {
            *tag = name;
            return true;
        }
    }
    return false;
}
