#include <string.h>

#include "worker/constraints/schema/compiler.h"

/* Returns the shared formula that equals `wanted`, and makes it if it is new. */
static Formula *shared_formula(Compiler *compiler, Formula wanted)
{
    size_t count = 2 + wanted.part_count;
    uintptr_t *key = workspace_borrow(compiler->workspace, count, sizeof *key);

    key[0] = wanted.kind;
    key[1] = (uintptr_t)wanted.json;
    for (size_t index = 0; index < wanted.part_count; index++) {
        key[2 + index] = (uintptr_t)wanted.parts[index];
    }

    void **slot = table_slot(compiler->workspace, &compiler->formulas,
                             (Text){(const char *)key, count * sizeof *key});
    if (*slot == NULL) {
        wanted.origin = compiler->origin;
        *slot =
            memcpy(workspace_borrow(compiler->workspace, 1, sizeof wanted), &wanted, sizeof wanted);
    }
    return *slot;
}

static Formula **allocate_parts(Compiler *compiler, size_t count)
{
    return workspace_borrow(compiler->workspace, count, sizeof(Formula *));
}

static Formula *negation(Compiler *compiler, Formula *formula)
{
    Formula **parts = allocate_parts(compiler, 1);

    parts[0] = formula;
    return shared_formula(compiler, (Formula){FORMULA_NOT, .parts = parts, .part_count = 1});
}

static void make_all_cases(Compiler *compiler)
{
    Workspace *workspace = compiler->workspace;
    Position *position = workspace_borrow(workspace, 1, sizeof *position);
    KeyClass *classes = workspace_borrow(workspace, 2, sizeof *classes);
    const Case cases[] = {
        {SHAPE_NULL},
        {SHAPE_FALSE},
        {SHAPE_TRUE},
        {SHAPE_NUMBER, .number = number_rule_of_any()},
        {SHAPE_TEXT, .text = {compiler->any_text, compiler->any_text}},
        {SHAPE_ARRAY, .most = UNBOUNDED, .array = {position, 1}},
        {SHAPE_OBJECT, .most = UNBOUNDED, .object = {.others = {classes, 1}}},
    };

    *position = (Position){compiler->anything};
    classes[0] = (KeyClass){compiler->any_text, compiler->anything};
    classes[1] = (KeyClass){compiler->any_text, compiler->nothing};
    compiler->no_others = (KeyClasses){classes + 1, 1};
    for (size_t index = 0; index < COUNT_OF(cases); index++) {
        cases_add(compiler, &compiler->all_cases, case_copy(compiler, &cases[index]));
    }
}

void formulas_start(Compiler *compiler)
{
    static const Cases no_cases;

    compiler->any_text =
        text_rule_create(compiler->workspace, automaton_of_any_text(), 0, UNBOUNDED);
    compiler->anything = shared_formula(compiler, (Formula){FORMULA_ALL});
    compiler->nothing = negation(compiler, compiler->anything);
    make_all_cases(compiler);
    compiler->anything->cases = &compiler->all_cases;
    compiler->nothing->cases = &no_cases;
}

Formula *formula_of_source(Compiler *compiler, json_t *source)
{
    /* Two references to one subschema become one formula, which is then known to equal itself. */
    if (json_object_size(source) == 1 && json_is_string(json_field(source, "$ref"))) {
        json_t *target = reference_target(compiler, source);

        source = json_is_object(target) ? target : source;
    }
    if (json_object_size(source) > 0) {
        return shared_formula(compiler, (Formula){FORMULA_SOURCE, source});
    }
    if (!json_is_object(source) && !json_is_boolean(source) && !compiler->is_relaxed) {
        refuse(compiler, "has a schema that is neither an object nor a boolean");
    }
    return json_is_false(source) ? compiler->nothing : compiler->anything;
}

Formula *formula_of_constant(Compiler *compiler, json_t *value)
{
    return shared_formula(compiler, (Formula){FORMULA_CONSTANT, value});
}

static void add_parts(Compiler *compiler, Formula *all, Formula *added)
{
    Formula **parts = added->kind == FORMULA_ALL ? added->parts : &added;
    size_t count = added->kind == FORMULA_ALL ? added->part_count : 1;
    size_t known = all->part_count;

    workspace_spend(compiler->workspace, count * known / 8);
    for (size_t index = 0; index < count; index++) {
        size_t same = 0;

        while (same < known && all->parts[same] != parts[index]) {
            same++;
        }
        if (same == known) {
            all->parts[all->part_count++] = parts[index];
        }
    }
}

Formula *formula_and(Compiler *compiler, Formula *first, Formula *second)
{
    if (first == second || first == compiler->nothing || second == compiler->anything) {
        return first;
    }
    if (first == compiler->anything || second == compiler->nothing) {
        return second;
    }

    size_t room = first->part_count + second->part_count + 2;
    Formula all = {FORMULA_ALL, .parts = allocate_parts(compiler, room)};

    add_parts(compiler, &all, first);
    add_parts(compiler, &all, second);
    return shared_formula(compiler, all);
}

Formula *formula_without(Compiler *compiler, Formula *first, Formula *second)
{
    if (second == compiler->nothing) {
        return first;
    }
    return formula_and(compiler, first, second) == first
               ? compiler->nothing
               : formula_and(compiler, first, negation(compiler, second));
}

void compiler_descend(Compiler *compiler)
{
    if (++compiler->depth > MAX_SCHEMA_DEPTH) {
        refuse(compiler, "refers to itself, or is over the limit of %d levels for one value",
               MAX_SCHEMA_DEPTH);
    }
}

/* NOLINTBEGIN(misc-no-recursion): subschemas nest, up to MAX_SCHEMA_DEPTH. */
static Cases read_formula(Compiler *compiler, Formula *formula)
{
    Cases cases = compiler->all_cases;

    compiler->origin = formula->origin;
    switch (formula->kind) {
    case FORMULA_SOURCE:
        return read_source(compiler, formula->json);
    case FORMULA_CONSTANT:
        return read_constants(compiler, &formula->json, 1);
    case FORMULA_NOT:
        return cases_excluding(compiler, cases, (Exclusion){formula->parts, 1, SIZE_MAX});
    case FORMULA_ALL:
        for (size_t index = 0; index < formula->part_count; index++) {
            cases =
                cases_intersect(compiler, cases, formula_cases(compiler, formula->parts[index]));
        }
    }
    return cases;
}

Cases formula_cases(Compiler *compiler, Formula *formula)
{
    if (formula->cases == NULL) {
        Cases *cases = workspace_borrow(compiler->workspace, 1, sizeof *cases);
        Origin outer = compiler->origin;

        compiler_descend(compiler);
        *cases = read_formula(compiler, formula);
        formula->cases = cases;
        compiler->depth--;
        compiler->origin = outer;
    }
    return *formula->cases;
}
/* NOLINTEND(misc-no-recursion) */
