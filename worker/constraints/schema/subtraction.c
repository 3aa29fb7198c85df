/*
 * Takes the values of one case out of another. What is left is a case for each way in which a value
 * can fail the second: a key that is missing, an item of another type, a string that is too long.
 */
#include <string.h>

#include "worker/constraints/schema/compiler.h"

typedef struct {
    Compiler *compiler;
    Reading reading;
    const Case *whole;
    const Case *removed;
    Cases *left;
} Subtraction;

static void keep(const Subtraction *subtraction, const Case *kept)
{
    cases_add(subtraction->compiler, subtraction->left, kept);
}

static void keep_strings(const Subtraction *subtraction, const TextRule *rule)
{
    Compiler *compiler = subtraction->compiler;

    keep(subtraction,
         case_of_text(compiler, text_rule_intersect(compiler->workspace,
                                                    subtraction->whole->text.rule, rule)));
}

static void keep_strings_outside(const Subtraction *subtraction, const Automaton *automaton)
{
    Workspace *workspace = subtraction->compiler->workspace;

    keep_strings(
        subtraction,
        text_rule_create(workspace, automaton_complement(workspace, automaton), 0, UNBOUNDED));
}

/* The results do not overlap, as `propertyNames` and `uniqueItems` need. */
static void subtract_text(const Subtraction *subtraction)
{
    Compiler *compiler = subtraction->compiler;
    Workspace *workspace = compiler->workspace;
    const TextCase *text = &subtraction->removed->text;
    const TextRule *rule = text->without_patterns;
    const Automaton *any = automaton_of_any_text();

    if (rule->least > 0) {
        keep_strings(subtraction, text_rule_create(workspace, any, 0, rule->least - 1));
    }
    if (rule->most != UNBOUNDED) {
        keep_strings(subtraction, text_rule_create(workspace, any, rule->most + 1, UNBOUNDED));
    }
    keep_strings(subtraction,
                 text_rule_create(workspace, automaton_complement(workspace, rule->automaton),
                                  rule->least, rule->most));

    for (const Pattern *pattern = text->patterns; pattern != NULL; pattern = pattern->next) {
        const TextRule *failing = compile_pattern(compiler, pattern->source, MATCH_NOWHERE);

        keep_strings(subtraction, text_rule_intersect(workspace, rule, failing));
        rule = text_rule_intersect(workspace, rule,
                                   compile_pattern(compiler, pattern->source, MATCH_ANYWHERE));
    }
}

/* NOLINTBEGIN(misc-no-recursion): subschemas nest, up to MAX_SCHEMA_DEPTH. */
static bool is_empty(Compiler *compiler, Formula *formula, Reading reading);

static bool lacks_a_member(Compiler *compiler, const Case *container, Reading reading)
{
    bool lacks = false;

    for (size_t index = 0; container->kind == SHAPE_OBJECT && index < container->object.count;
         index++) {
        const Property *property = &container->object.properties[index];

        lacks = lacks || (property->is_required && is_empty(compiler, property->value, reading));
    }
    return lacks;
}

/* This test only prunes, so it may return false for an empty formula. link.c decides exactly. */
static bool is_empty(Compiler *compiler, Formula *formula, Reading reading)
{
    if (formula->is_being_checked || compiler->depth > MAX_SCHEMA_DEPTH / 4) {
        return formula == compiler->nothing;
    }
    formula->is_being_checked = true;
    compiler->depth++;

    Cases cases = formula_resolve(compiler, formula, reading);
    size_t index = 0;

    workspace_spend(compiler->workspace, 5);
    while (index < cases.count && lacks_a_member(compiler, cases.items[index], reading)) {
        index++;
    }
    compiler->depth--;
    formula->is_being_checked = false;
    return index == cases.count;
}

/* Returns the values of a member that are not in `allowed`, the removed case's formula for it. */
static Formula *values_outside(const Subtraction *subtraction, Formula *value, Formula *allowed)
{
    Compiler *compiler = subtraction->compiler;

    if (formulas_are_disjoint(compiler, value, allowed)) {
        return value;
    }
    value = formula_without(compiler, value, allowed);
    return is_empty(compiler, value, subtraction->reading) ? compiler->nothing : value;
}

/* Keeps a copy of the whole case with narrower bounds on its member count, or returns NULL. */
static Case *keep_counted(const Subtraction *subtraction, size_t least, size_t most)
{
    least = larger(least, subtraction->whole->least);
    most = smaller(most, subtraction->whole->most);
    if (least > most) {
        return NULL;
    }

    Case *copy = case_copy(subtraction->compiler, subtraction->whole);
    copy->least = (uint32_t)least;
    copy->most = (uint32_t)most;
    keep(subtraction, copy);
    return copy;
}

static void keep_other_counts(const Subtraction *subtraction)
{
    if (subtraction->removed->least > 0) {
        keep_counted(subtraction, 0, subtraction->removed->least - 1);
    }
    if (subtraction->removed->most != UNBOUNDED) {
        keep_counted(subtraction, subtraction->removed->most + 1, UNBOUNDED);
    }
}

/*
 * Keeps the arrays with at least `least` items, and returns their positions for the caller to edit.
 */
static Position *keep_arrays(const Subtraction *subtraction, size_t least, size_t count)
{
    Position *positions =
        workspace_borrow(subtraction->compiler->workspace, count, sizeof *positions);
    Case *kept = keep_counted(subtraction, least, UNBOUNDED);

    for (size_t index = 0; index < count; index++) {
        positions[index] = array_position(&subtraction->whole->array, index);
    }
    if (kept != NULL) {
        kept->array.positions = positions;
        kept->array.count = count;
    }
    return positions;
}

static void keep_arrays_with_witness(const Subtraction *subtraction, size_t count, Formula *witness)
{
    Position *positions = keep_arrays(subtraction, count, count);

    if (positions[0].witness != NULL) {
        refuse(subtraction->compiler, "cannot be enforced on these arrays");
    }
    for (size_t index = 0; index < count; index++) {
        positions[index].witness = index + 1 < count ? subtraction->compiler->nothing : witness;
    }
}

static void subtract_array(const Subtraction *subtraction)
{
    Compiler *compiler = subtraction->compiler;
    const ArrayCase *whole = &subtraction->whole->array;
    const ArrayCase *removed = &subtraction->removed->array;
    size_t count = larger(whole->count, removed->count);

    if (removed->uniqueness.source != NULL && whole->uniqueness.source == NULL &&
        subtraction->whole->most > 1) {
        refuse(compiler, "cannot be enforced where it asks for repeated items");
    }
    keep_other_counts(subtraction);

    for (size_t index = 0; index < smaller(count, subtraction->whole->most); index++) {
        Formula *value = array_position(whole, index).value;
        Formula *outside = values_outside(subtraction, value, array_position(removed, index).value);

        if (outside == compiler->nothing) {
            continue;
        }
        if (index + 1 < count || outside == value) {
            keep_arrays(subtraction, index + 1, count)[index].value = outside;
        } else {
            keep_arrays_with_witness(subtraction, count, outside);
        }
    }

    if (removed->positions[0].witness != NULL) {
        Position *positions = keep_arrays(subtraction, 0, count);

        for (size_t index = 0; index < count; index++) {
            positions[index].value = formula_without(compiler, positions[index].value,
                                                     array_position(removed, index).witness);
        }
    }
}

/* Keeps the objects in which one property is missing or wrong. */
static void subtract_property(const Subtraction *subtraction, size_t index)
{
    Compiler *compiler = subtraction->compiler;
    const ObjectCase *whole = &subtraction->whole->object;
    Property failing = whole->properties[index];
    Property allowed = object_property(compiler, &subtraction->removed->object, failing.name);

    failing.value = values_outside(subtraction, failing.value, allowed.value);
    failing.is_required |= !allowed.is_required;
    if (failing.is_required && failing.value == compiler->nothing) {
        return;
    }

    Property *properties = workspace_borrow(compiler->workspace, whole->count, sizeof *properties);
    Case *kept = case_copy(compiler, subtraction->whole);

    kept->object.properties = memcpy(properties, whole->properties, whole->count * sizeof failing);
    properties[index] = failing;
    keep(subtraction, kept);
}

/* Combines classes with those of the removed case, and leaves out the results with no value. */
static KeyClasses classes_against(const Subtraction *subtraction, KeyClasses classes,
                                  Reading reading,
                                  Formula *(*combine)(Compiler *compiler, Formula *, Formula *))
{
    Compiler *compiler = subtraction->compiler;
    KeyClasses all =
        classes_combine(compiler, classes, subtraction->removed->object.others, combine);
    LIST(KeyClass) found = {0};

    for (size_t index = 0; index < all.count; index++) {
        if (!is_empty(compiler, all.items[index].value, reading)) {
            LIST_PUSH(compiler->workspace, found, all.items[index]);
        }
    }
    return (KeyClasses){found.items, found.count};
}

/* Whether every object of the whole case already has a member that the removed one forbids. */
static bool fails_already(const Subtraction *subtraction)
{
    Compiler *compiler = subtraction->compiler;
    const ObjectCase *whole = &subtraction->whole->object;

    for (size_t index = 0; index < whole->count; index++) {
        Property own = whole->properties[index];
        Property other = object_property(compiler, &subtraction->removed->object, own.name);

        if ((own.is_required || other.is_required) &&
            is_empty(compiler, formula_and(compiler, own.value, other.value), VALID_VALUES)) {
            return true;
        }
    }
    return whole->witnesses.count > 0 &&
           classes_against(subtraction, whole->witnesses, VALID_VALUES, formula_and).count == 0;
}

/* The whole case must name every key that the removed one does, which list_overlaps ensures. */
static void subtract_object(const Subtraction *subtraction)
{
    Compiler *compiler = subtraction->compiler;
    const ObjectCase *whole = &subtraction->whole->object;

    if (fails_already(subtraction)) {
        keep(subtraction, subtraction->whole);
        return;
    }

    KeyClasses witnesses =
        classes_against(subtraction, whole->others, subtraction->reading, formula_without);
    if (subtraction->removed->object.witnesses.count > 0 ||
        (witnesses.count > 0 && whole->witnesses.count > 0)) {
        refuse(compiler, "cannot be enforced on these objects' other properties");
    }
    if (witnesses.count > 0) {
        Case *kept = case_copy(compiler, subtraction->whole);

        kept->object.witnesses = witnesses;
        keep(subtraction, kept);
    }

    keep_other_counts(subtraction);
    for (size_t index = 0; index < whole->count; index++) {
        subtract_property(subtraction, index);
    }
}

static void subtract(const Subtraction *subtraction)
{
    Compiler *compiler = subtraction->compiler;
    const Case *whole = subtraction->whole;
    const Case *removed = subtraction->removed;

    if (cases_are_disjoint(compiler, whole, removed)) {
        keep(subtraction, whole);
    } else if (whole->kind == SHAPE_NUMBER) {
        keep(subtraction,
             case_of_number(compiler, number_rule_subtract(compiler->workspace, whole->number,
                                                           removed->number)));
    } else if (whole->kind == SHAPE_WORDS) {
        keep(subtraction,
             case_of_words(compiler, words_by_case(compiler, whole->words, removed, false)));
    } else if (removed->kind == SHAPE_WORDS) {
        keep_strings_outside(
            subtraction,
            automaton_of_words(compiler->workspace, removed->words.items, removed->words.count));
    } else if (whole->kind == SHAPE_TEXT) {
        subtract_text(subtraction);
    } else if (whole->kind == SHAPE_ARRAY) {
        subtract_array(subtraction);
    } else if (whole->kind == SHAPE_OBJECT) {
        subtract_object(subtraction);
    }
}

Cases cases_subtract(Compiler *compiler, Cases cases, Cases removed, Reading reading)
{
    for (size_t step = 0; step < removed.count; step++) {
        Cases left = {0};

        for (size_t index = 0; index < cases.count; index++) {
            subtract(
                &(Subtraction){compiler, reading, cases.items[index], removed.items[step], &left});
        }
        cases = left;
    }
    return cases;
}

static bool overlaps(Compiler *compiler, const Case *whole, Cases cases)
{
    for (size_t index = 0; index < cases.count; index++) {
        if (!cases_are_disjoint(compiler, whole, cases.items[index])) {
            return true;
        }
    }
    return false;
}

/* Lists the excluded cases that overlap `whole`, and makes an object name all of their keys. */
static Cases list_overlaps(Compiler *compiler, Case *whole, const Exclusion *exclusion)
{
    Cases found = {0};

    for (; exclusion != NULL; exclusion = exclusion->next) {
        compiler->origin = exclusion->origin;
        for (size_t part = 0; part < exclusion->count; part++) {
            Formula *formula = exclusion->formulas[part];

            if (part != exclusion->spared &&
                overlaps(compiler, whole, formula_cases(compiler, formula))) {
                cases_extend(compiler, &found, formula_resolve(compiler, formula, VALID_VALUES));
            }
        }
    }
    for (size_t index = 0; whole->kind == SHAPE_OBJECT && index < found.count; index++) {
        size_t count = 0;

        if (found.items[index]->kind == SHAPE_OBJECT) {
            whole->object.properties =
                list_properties(compiler, &whole->object, &found.items[index]->object, &count);
            whole->object.count = count;
        }
    }
    return found;
}

static bool is_written_closed(const Case *objects)
{
    return objects->kind == SHAPE_OBJECT && objects->object.names_properties &&
           !objects->object.speaks_of_others && objects->least <= objects->object.count;
}

/* An object is closed to unnamed keys before the subtraction, which then yields far fewer cases. */
static Cases resolve_case(Compiler *compiler, const Case *original, Reading reading)
{
    Case *whole = case_copy(compiler, original);
    Cases cases = {0};

    whole->exclusions = NULL;
    if (reading == WRITTEN_VALUES && is_written_closed(whole)) {
        whole->object.others = compiler->no_others;
    }
    cases_add(compiler, &cases, whole);
    return cases_subtract(compiler, cases, list_overlaps(compiler, whole, original->exclusions),
                          reading);
}

Cases formula_resolve(Compiler *compiler, Formula *formula, Reading reading)
{
    if (formula->resolved[reading] == NULL) {
        Cases *resolved = workspace_borrow(compiler->workspace, 1, sizeof *resolved);
        Cases cases = formula_cases(compiler, formula);
        Origin outer = compiler->origin;

        compiler_descend(compiler);
        for (size_t index = 0; index < cases.count; index++) {
            cases_extend(compiler, resolved, resolve_case(compiler, cases.items[index], reading));
        }
        formula->resolved[reading] = resolved;
        compiler->depth--;
        compiler->origin = outer;
    }
    return *formula->resolved[reading];
}
/* NOLINTEND(misc-no-recursion) */
