/* Reads the keywords of arrays and objects. */
#include <stdlib.h>

#include "worker/constraints/schema/compiler.h"

typedef LIST(KeyClass) KeyClassList;

/*
 * Returns the schema of the members that no other keyword covers. An `unevaluated` keyword means
 * the same as the `additional` one if nothing beside it can evaluate a member. Otherwise it is
 * refused, unless it is `true`.
 */
static json_t *read_rest(Compiler *compiler, const json_t *source, const char *additional,
                         const char *unevaluated)
{
    static const char *const applicators[] = {
        "$ref", "allOf", "anyOf", "oneOf", "if", "dependencies", "dependentSchemas", "contains"};
    json_t *rest = keyword_value(compiler, source, additional);

    if (rest != NULL) {
        return rest;
    }
    rest = keyword_value(compiler, source, unevaluated);
    for (size_t index = 0; rest != NULL && index < COUNT_OF(applicators); index++) {
        if (!json_is_true(rest) && json_field(source, applicators[index]) != NULL) {
            refuse(compiler, "cannot be enforced beside '%s'", applicators[index]);
        }
    }
    return rest;
}

static Formula *formula_or_anything(Compiler *compiler, json_t *source)
{
    return source != NULL ? formula_of_source(compiler, source) : compiler->anything;
}

/* Returns the formula that some item must fit, or NULL if the array needs no such witness. */
static Formula *read_contains(Compiler *compiler, const json_t *source)
{
    if (keyword_value(compiler, source, "contains") == NULL) {
        return NULL;
    }
    if (keyword_value(compiler, source, "maxContains") != NULL) {
        refuse(compiler, "cannot be enforced");
    }

    uint32_t least = keyword_count(compiler, source, "minContains", 1);
    if (least > 1) {
        refuse(compiler, "cannot be enforced over 1");
    }
    return least == 1 ? keyword_formula(compiler, source, "contains") : NULL;
}

const Case *read_array(Compiler *compiler, const json_t *source)
{
    /* Before draft 2020-12, a tuple was a list under `items`. */
    bool is_old = json_is_array(json_field(source, "items"));
    Formula *witness = read_contains(compiler, source);
    const json_t *tuple =
        keyword_of_type(compiler, source, is_old ? "items" : "prefixItems", JSON_ARRAY);
    size_t count = json_array_size(tuple);
    Position *positions = workspace_borrow(compiler->workspace, count + 1, sizeof *positions);
    Case array = {SHAPE_ARRAY, .array = {positions, count + 1}};

    for (size_t index = 0; index < count; index++) {
        positions[index] =
            (Position){formula_of_source(compiler, json_array_get(tuple, index)), witness};
    }

    json_t *rest =
        read_rest(compiler, source, is_old ? "additionalItems" : "items", "unevaluatedItems");
    positions[count] = (Position){formula_or_anything(compiler, rest), witness};

    array.least = keyword_count(compiler, source, "minItems", 0);
    array.most = keyword_count(compiler, source, "maxItems", UNBOUNDED);
    if (json_is_true(keyword_value(compiler, source, "uniqueItems"))) {
        array.array.uniqueness = compiler->origin;
    }
    return array.least <= array.most ? case_copy(compiler, &array) : NULL;
}

/* Makes the case of objects with these properties and any others. Sorts `properties` in place. */
static Case *objects_of(Compiler *compiler, Property *properties, size_t count)
{
    Case *objects = case_copy(compiler, case_of_kind(compiler, SHAPE_OBJECT));

    workspace_spend(compiler->workspace, 20 * count);
    qsort(properties, count, sizeof *properties, compare_leading_texts);
    objects->object.properties = properties;
    objects->object.count = objects->object.rank_count = count;
    return objects;
}

static Property *allocate_properties(Compiler *compiler, size_t count)
{
    return workspace_borrow(compiler->workspace, count, sizeof(Property));
}

static Case *objects_of_names(Compiler *compiler, Words names, Formula *value, bool is_required)
{
    Property *properties = allocate_properties(compiler, names.count);

    for (size_t index = 0; index < names.count; index++) {
        properties[index] = (Property){names.items[index], value, is_required, NO_RANK};
    }
    return objects_of(compiler, properties, names.count);
}

const Case *objects_with(Compiler *compiler, const json_t *keys)
{
    size_t count = json_array_size(keys);
    Text *names = workspace_borrow(compiler->workspace, count, sizeof *names);

    for (size_t index = 0; index < count; index++) {
        if (!json_is_string(json_array_get(keys, index))) {
            refuse(compiler, "must list strings");
        }
        names[index] = json_text(json_array_get(keys, index));
    }
    return objects_of_names(compiler, words_sort(names, count), compiler->anything, true);
}

const Case *objects_by_key(Compiler *compiler, Text key, bool has_it)
{
    return objects_of_names(compiler, (Words){&key, 1},
                            has_it ? compiler->anything : compiler->nothing, has_it);
}

/* `read` makes the formula of each member's value. */
static Case *objects_of_members(Compiler *compiler, json_t *members, bool are_required,
                                Formula *(*read)(Compiler *compiler, json_t *value))
{
    Property *properties = allocate_properties(compiler, json_object_size(members));
    size_t count = 0;
    const char *name = NULL;
    size_t size = 0;
    json_t *value = NULL;

    json_object_keylen_foreach(members, name, size, value)
    {
        /* Draft 3 puts `required` in the property's own schema. */
        bool is_required = are_required || json_is_true(json_field(value, "required"));

        properties[count] = (Property){{name, size}, read(compiler, value), is_required, count};
        count++;
    }
    return objects_of(compiler, properties, count);
}

static void add_class(Compiler *compiler, KeyClassList *classes, const TextRule *keys,
                      Formula *value)
{
    if (keys != NULL) {
        LIST_PUSH(compiler->workspace, *classes, (KeyClass){keys, value});
    }
}

/* Splits each class into the keys that match a pattern and those that do not. */
static KeyClassList split_classes(Compiler *compiler, KeyClassList classes, KeyClass matching,
                                  const TextRule *failing)
{
    KeyClassList split = {0};

    for (size_t index = 0; index < classes.count; index++) {
        KeyClass class = classes.items[index];
        const TextRule *both = text_rule_intersect(compiler->workspace, class.keys, matching.keys);

        add_class(compiler, &split, both, formula_and(compiler, class.value, matching.value));
        add_class(compiler, &split,
                  both != NULL ? text_rule_intersect(compiler->workspace, class.keys, failing)
                               : class.keys,
                  class.value);
    }
    return split;
}

static void apply_to_names(Compiler *compiler, ObjectCase *object, KeyClass matching)
{
    Property *properties = allocate_properties(compiler, object->count);

    for (size_t index = 0; index < object->count; index++) {
        properties[index] = object->properties[index];
        if (matching.keys != NULL && text_rule_matches(matching.keys, properties[index].name)) {
            properties[index].value =
                formula_and(compiler, properties[index].value, matching.value);
        }
    }
    object->properties = properties;
}

static void read_other_members(Compiler *compiler, const json_t *source, ObjectCase *object)
{
    json_t *rest = read_rest(compiler, source, "additionalProperties", "unevaluatedProperties");
    Formula *additional = formula_or_anything(compiler, rest);
    json_t *patterns = keyword_of_type(compiler, source, "patternProperties", JSON_OBJECT);
    const TextRule *unmatched = compiler->any_text;
    KeyClassList classes = {0};
    Text pattern = {0};
    json_t *value = NULL;

    json_object_keylen_foreach(patterns, pattern.data, pattern.size, value)
    {
        const TextRule *failing = compile_pattern(compiler, pattern, MATCH_NOWHERE);
        KeyClass matching = {compile_pattern(compiler, pattern, MATCH_ANYWHERE),
                             formula_of_source(compiler, value)};

        apply_to_names(compiler, object, matching);
        classes = split_classes(compiler, classes, matching, failing);
        add_class(compiler, &classes,
                  text_rule_intersect(compiler->workspace, unmatched, matching.keys),
                  matching.value);
        unmatched = text_rule_intersect(compiler->workspace, unmatched, failing);
    }

    /* If a lenient compile ignores the patterns, no key is known to be an additional one. */
    bool lacks_patterns = patterns == NULL && json_field(source, "patternProperties") != NULL;
    add_class(compiler, &classes, unmatched, lacks_patterns ? compiler->anything : additional);
    object->others = (KeyClasses){classes.items, classes.count};
    object->speaks_of_others = rest != NULL || json_object_size(patterns) > 0 || lacks_patterns;
}

static void add_classes(Compiler *compiler, KeyClassList *classes, Cases strings, Formula *value)
{
    for (size_t index = 0; index < strings.count; index++) {
        add_class(compiler, classes, strings.items[index]->text.rule, value);
    }
}

/* NOLINTBEGIN(misc-no-recursion): subschemas nest, up to MAX_SCHEMA_DEPTH. */
static const Case *read_property_names(Compiler *compiler, Formula *names)
{
    Cases allowed = formula_resolve(compiler, names, VALID_VALUES);
    Cases forbidden = {0};
    Cases ruled = {0};
    KeyClassList classes = {0};
    LIST(Text) words = {0};

    for (size_t index = 0; index < allowed.count; index++) {
        const Case *strings = allowed.items[index];

        if (strings->kind == SHAPE_TEXT) {
            cases_extend(compiler, &ruled,
                         cases_subtract(compiler, (Cases){&strings, 1}, ruled, VALID_VALUES));
        }
        for (size_t word = 0; strings->kind == SHAPE_WORDS && word < strings->words.count; word++) {
            LIST_PUSH(compiler->workspace, words, strings->words.items[word]);
        }
    }
    cases_add(compiler, &forbidden, case_of_kind(compiler, SHAPE_TEXT));
    add_classes(compiler, &classes, ruled, compiler->anything);
    add_classes(compiler, &classes, cases_subtract(compiler, forbidden, ruled, VALID_VALUES),
                compiler->nothing);

    Case *objects =
        objects_of_names(compiler, words_sort(words.items, words.count), compiler->anything, false);
    objects->object.others = (KeyClasses){classes.items, classes.count};
    objects->object.speaks_of_others = true;
    return objects;
}

const Case *read_object(Compiler *compiler, const json_t *source)
{
    json_t *properties = keyword_of_type(compiler, source, "properties", JSON_OBJECT);
    Case *own = objects_of_members(compiler, properties, false, formula_of_source);
    const Case *objects = own;

    own->object.names_properties = own->object.count > 0;
    own->least = keyword_count(compiler, source, "minProperties", 0);
    own->most = keyword_count(compiler, source, "maxProperties", UNBOUNDED);
    read_other_members(compiler, source, &own->object);

    if (!json_is_boolean(json_field(source, "required")) &&
        keyword_of_type(compiler, source, "required", JSON_ARRAY) != NULL) {
        objects = case_intersect(compiler, objects,
                                 objects_with(compiler, json_field(source, "required")));
    }

    Formula *names = keyword_formula(compiler, source, "propertyNames");
    if (objects != NULL && names != compiler->anything) {
        objects = case_intersect(compiler, objects, read_property_names(compiler, names));
    }
    return objects;
}
/* NOLINTEND(misc-no-recursion) */

const Case *read_constant_container(Compiler *compiler, json_t *value)
{
    if (json_is_object(value)) {
        Case *object = objects_of_members(compiler, value, true, formula_of_constant);

        object->object.others = compiler->no_others;
        return object;
    }

    uint32_t count = (uint32_t)json_array_size(value);
    Position *positions = workspace_borrow(compiler->workspace, count + 1, sizeof *positions);

    for (size_t index = 0; index < count; index++) {
        positions[index].value = formula_of_constant(compiler, json_array_get(value, index));
    }
    positions[count].value = compiler->nothing;
    return case_copy(compiler, &(Case){SHAPE_ARRAY, .least = count, .most = count,
                                       .array = {positions, count + 1}});
}
