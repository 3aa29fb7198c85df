/* Makes cases (see compiler.h), intersects them, and tests whether they are disjoint. */
#include <stdlib.h>
#include <string.h>

#include "worker/constraints/schema/compiler.h"

enum {
    MAX_PROBE_DEPTH = 3 /* The test for disjointness looks this many levels into members. */
};

const Case *case_of_kind(const Compiler *compiler, ShapeKind kind)
{
    const Case *const *any = compiler->all_cases.items;

    while ((*any)->kind != kind) {
        any++;
    }
    return *any;
}

Case *case_copy(Compiler *compiler, const Case *original)
{
    return memcpy(workspace_borrow(compiler->workspace, 1, sizeof(Case)), original, sizeof(Case));
}

const Case *case_of_text(Compiler *compiler, const TextRule *rule)
{
    return rule != NULL ? case_copy(compiler, &(Case){SHAPE_TEXT, .text = {rule, rule}}) : NULL;
}

const Case *case_of_number(Compiler *compiler, const NumberRule *rule)
{
    return rule != NULL ? case_copy(compiler, &(Case){SHAPE_NUMBER, .number = rule}) : NULL;
}

const Case *case_of_words(Compiler *compiler, Words words)
{
    return words.count > 0 ? case_copy(compiler, &(Case){SHAPE_WORDS, .words = words}) : NULL;
}

static bool has_string(Compiler *compiler, const Case *strings, Text text)
{
    workspace_spend(compiler->workspace, 3 + text.size / 4);
    return strings->kind == SHAPE_WORDS ? words_have(strings->words, text)
                                        : text_rule_matches(strings->text.rule, text);
}

Words words_by_case(Compiler *compiler, Words words, const Case *strings, bool has_them)
{
    LIST(Text) kept = {0};

    for (size_t index = 0; index < words.count; index++) {
        if (has_string(compiler, strings, words.items[index]) == has_them) {
            LIST_PUSH(compiler->workspace, kept, words.items[index]);
        }
    }
    return (Words){kept.items, kept.count};
}

void cases_add(Compiler *compiler, Cases *cases, const Case *added)
{
    if (added == NULL) {
        return;
    }
    if (cases->count == MAX_CASES) {
        refuse(compiler, "gives one value more than the limit of %d alternatives", MAX_CASES);
    }
    LIST_PUSH(compiler->workspace, *cases, added);
}

void cases_extend(Compiler *compiler, Cases *cases, Cases added)
{
    for (size_t index = 0; index < added.count; index++) {
        cases_add(compiler, cases, added.items[index]);
    }
}

/* Puts copies of the first list's exclusions before the second list. */
static const Exclusion *join_exclusions(Compiler *compiler, const Exclusion *first,
                                        const Exclusion *second)
{
    for (; first != NULL; first = first->next) {
        Exclusion *copy = workspace_borrow(compiler->workspace, 1, sizeof *copy);

        *copy = *first;
        copy->next = second;
        second = copy;
    }
    return second;
}

Cases cases_excluding(Compiler *compiler, Cases cases, Exclusion exclusion)
{
    Cases left = {0};

    exclusion.origin = compiler->origin;
    for (size_t index = 0; index < cases.count; index++) {
        Case *copy = case_copy(compiler, cases.items[index]);

        if (!compiler->is_relaxed) {
            copy->exclusions = join_exclusions(compiler, &exclusion, copy->exclusions);
        }
        cases_add(compiler, &left, copy);
    }
    return left;
}

Property object_property(Compiler *compiler, const ObjectCase *object, Text name)
{
    const Property *named = object->count == 0 ? NULL
                                               : bsearch(&name, object->properties, object->count,
                                                         sizeof *named, compare_leading_texts);

    workspace_spend(compiler->workspace, 5);
    for (size_t index = 0; named == NULL && index < object->others.count; index++) {
        const KeyClass *class = &object->others.items[index];

        workspace_spend(compiler->workspace, 1 + name.size / 4);
        if (text_rule_matches(class->keys, name)) {
            return (Property){name, class->value, false, NO_RANK};
        }
    }
    return named != NULL ? *named : (Property){name, compiler->nothing, false, NO_RANK};
}

Property *list_properties(Compiler *compiler, const ObjectCase *object, const ObjectCase *other,
                          size_t *count)
{
    Property *properties =
        workspace_borrow(compiler->workspace, object->count + other->count, sizeof *properties);

    *count = 0;
    for (size_t own = 0, foreign = 0; own < object->count || foreign < other->count;) {
        int order = own == object->count      ? 1
                    : foreign == other->count ? -1
                                              : text_compare(object->properties[own].name,
                                                             other->properties[foreign].name);

        properties[(*count)++] =
            order <= 0 ? object->properties[own]
                       : object_property(compiler, object, other->properties[foreign].name);
        own += order <= 0;
        foreign += order >= 0;
    }
    return properties;
}

static const TextRule *intersect_rules(Compiler *compiler, const TextRule *first,
                                       const TextRule *second)
{
    if (first == second || second == compiler->any_text) {
        return first;
    }
    return first == compiler->any_text ? second
                                       : text_rule_intersect(compiler->workspace, first, second);
}

static bool intersect_texts(Compiler *compiler, TextCase *text, const TextCase *other)
{
    text->rule = intersect_rules(compiler, text->rule, other->rule);
    if (text->patterns == NULL && other->patterns == NULL) {
        text->without_patterns = text->rule;
        return text->rule != NULL;
    }

    text->without_patterns =
        intersect_rules(compiler, text->without_patterns, other->without_patterns);
    for (const Pattern *pattern = other->patterns; pattern != NULL; pattern = pattern->next) {
        Pattern *copy = workspace_borrow(compiler->workspace, 1, sizeof *copy);

        *copy = (Pattern){pattern->source, text->patterns};
        text->patterns = copy;
    }
    return text->rule != NULL;
}

static void intersect_arrays(Compiler *compiler, ArrayCase *array, const ArrayCase *other)
{
    size_t count = larger(array->count, other->count);
    Position *positions = workspace_borrow(compiler->workspace, count, sizeof *positions);

    for (size_t index = 0; index < count; index++) {
        Position first = array_position(array, index);
        Position second = array_position(other, index);

        if (first.witness != NULL && second.witness != NULL && first.witness != second.witness) {
            refuse(compiler, "cannot be enforced with more than one 'contains'");
        }
        positions[index] = (Position){formula_and(compiler, first.value, second.value),
                                      first.witness != NULL ? first.witness : second.witness};
    }
    *array = (ArrayCase){positions, count,
                         array->uniqueness.source != NULL ? array->uniqueness : other->uniqueness};
}

KeyClasses classes_combine(Compiler *compiler, KeyClasses first, KeyClasses second,
                           Formula *(*combine)(Compiler *compiler, Formula *, Formula *))
{
    LIST(KeyClass) classes = {0};

    for (size_t one = 0; one < first.count; one++) {
        for (size_t two = 0; two < second.count; two++) {
            KeyClass both = {
                intersect_rules(compiler, first.items[one].keys, second.items[two].keys),
                combine(compiler, first.items[one].value, second.items[two].value)};

            if (both.keys != NULL) {
                LIST_PUSH(compiler->workspace, classes, both);
            }
        }
    }
    return (KeyClasses){classes.items, classes.count};
}

static void intersect_objects(Compiler *compiler, ObjectCase *object, const ObjectCase *other)
{
    size_t count = 0;
    Property *properties = list_properties(compiler, object, other, &count);

    for (Property *property = properties; property < properties + count; property++) {
        Property second = object_property(compiler, other, property->name);

        property->value = formula_and(compiler, property->value, second.value);
        property->is_required |= second.is_required;
        if (property->rank == NO_RANK && second.rank != NO_RANK) {
            property->rank = object->rank_count + second.rank;
        }
    }
    object->properties = properties;
    object->count = count;
    object->rank_count += other->rank_count;
    object->others = classes_combine(compiler, object->others, other->others, formula_and);
    object->names_properties |= other->names_properties;
    object->speaks_of_others |= other->speaks_of_others;
}

static bool are_comparable(const Case *first, const Case *second)
{
    return first->kind == second->kind || (type_of_shape(first->kind) == JSON_TYPE_STRING &&
                                           type_of_shape(second->kind) == JSON_TYPE_STRING);
}

/*
 * Intersects two cases of strings, of which at least one is a list, by filtering the shorter list.
 */
static Words common_words(Compiler *compiler, const Case *first, const Case *second)
{
    bool is_first_shorter =
        second->kind != SHAPE_WORDS ||
        (first->kind == SHAPE_WORDS && first->words.count < second->words.count);

    return is_first_shorter ? words_by_case(compiler, first->words, second, true)
                            : words_by_case(compiler, second->words, first, true);
}

/* Intersects `both`, a copy of the first case, with `other`. Returns false if no value is left. */
static bool narrow(Compiler *compiler, Case *both, const Case *other)
{
    if (both->kind == SHAPE_WORDS || other->kind == SHAPE_WORDS) {
        both->words = common_words(compiler, both, other);
        both->kind = SHAPE_WORDS;
        return both->words.count > 0;
    }

    both->least = (uint32_t)larger(both->least, other->least);
    both->most = (uint32_t)smaller(both->most, other->most);
    switch (both->kind) {
    case SHAPE_NUMBER:
        both->number = number_rule_intersect(compiler->workspace, both->number, other->number);
        return both->number != NULL;
    case SHAPE_TEXT:
        return intersect_texts(compiler, &both->text, &other->text);
    case SHAPE_ARRAY:
        intersect_arrays(compiler, &both->array, &other->array);
        break;
    case SHAPE_OBJECT:
        intersect_objects(compiler, &both->object, &other->object);
        break;
    default:
        break;
    }
    return both->least <= both->most;
}

const Case *case_intersect(Compiler *compiler, const Case *first, const Case *second)
{
    Case both = *first;

    workspace_spend(compiler->workspace, 1);
    if (!are_comparable(first, second) || !narrow(compiler, &both, second)) {
        return NULL;
    }
    both.exclusions = join_exclusions(compiler, second->exclusions, first->exclusions);
    return case_copy(compiler, &both);
}

/* NOLINTBEGIN(misc-no-recursion): the search goes up to MAX_PROBE_DEPTH levels deep. */
static bool differ(Compiler *compiler, const Case *first, const Case *second, size_t depth);

static bool formulas_differ(Compiler *compiler, Formula *first, Formula *second, size_t depth)
{
    if (first == compiler->nothing || second == compiler->nothing) {
        return true;
    }
    if (first == second || first == compiler->anything || second == compiler->anything ||
        depth > MAX_PROBE_DEPTH || compiler->depth > MAX_SCHEMA_DEPTH / 2) {
        return false;
    }

    bool was_probing = compiler->is_probing;
    compiler->is_probing = true;
    Cases ones = formula_cases(compiler, first);
    Cases twos = formula_cases(compiler, second);
    compiler->is_probing = was_probing;

    for (size_t one = 0; one < ones.count; one++) {
        for (size_t two = 0; two < twos.count; two++) {
            if (!differ(compiler, ones.items[one], twos.items[two], depth + 1)) {
                return false;
            }
        }
    }
    return true;
}

/* Whether a property that the first object requires cannot suit the second too. */
static bool requirements_differ(Compiler *compiler, const ObjectCase *first,
                                const ObjectCase *second, size_t depth)
{
    workspace_spend(compiler->workspace, first->count / 4);
    for (size_t index = 0; index < first->count; index++) {
        const Property *property = &first->properties[index];

        if (property->is_required &&
            formulas_differ(compiler, property->value,
                            object_property(compiler, second, property->name).value, depth)) {
            return true;
        }
    }
    return false;
}

static bool containers_differ(Compiler *compiler, const Case *first, const Case *second,
                              size_t depth)
{
    size_t least = larger(first->least, second->least);

    if (least > smaller(first->most, second->most)) {
        return true;
    }
    if (first->kind == SHAPE_OBJECT) {
        return requirements_differ(compiler, &first->object, &second->object, depth) ||
               requirements_differ(compiler, &second->object, &first->object, depth);
    }

    size_t count = smaller(least, larger(first->array.count, second->array.count));
    for (size_t index = 0; index < count; index++) {
        if (formulas_differ(compiler, array_position(&first->array, index).value,
                            array_position(&second->array, index).value, depth)) {
            return true;
        }
    }
    return false;
}

static bool differ(Compiler *compiler, const Case *first, const Case *second, size_t depth)
{
    Case both = *first;

    workspace_spend(compiler->workspace, 2);
    if (!are_comparable(first, second)) {
        return true;
    }
    return first->kind >= SHAPE_ARRAY ? containers_differ(compiler, first, second, depth)
                                      : !narrow(compiler, &both, second);
}

bool cases_are_disjoint(Compiler *compiler, const Case *first, const Case *second)
{
    return differ(compiler, first, second, 0);
}

bool formulas_are_disjoint(Compiler *compiler, Formula *first, Formula *second)
{
    return formulas_differ(compiler, first, second, 0);
}

/*
 * Pairs of disjoint objects are dropped early, or conditions on one key would multiply the cases.
 */
Cases cases_intersect(Compiler *compiler, Cases first, Cases second)
{
    bool may_probe = !compiler->is_probing;
    Cases cases = {0};

    for (size_t one = 0; one < first.count; one++) {
        for (size_t two = 0; two < second.count; two++) {
            if (!may_probe || first.items[one]->kind != SHAPE_OBJECT ||
                !cases_are_disjoint(compiler, first.items[one], second.items[two])) {
                cases_add(compiler, &cases,
                          case_intersect(compiler, first.items[one], second.items[two]));
            }
        }
    }
    return cases;
}
/* NOLINTEND(misc-no-recursion) */
