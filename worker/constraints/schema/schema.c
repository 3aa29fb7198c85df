#include "worker/constraints/schema/schema.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "worker/constraints/schema/compiler.h"

enum {
    MAX_IGNORED_KEYWORDS = 32,
    /* Each attempt has this limit, to leave steps for other tools. */
    LENIENT_STEPS = 10 * 1000 * 1000,
};

typedef struct {
    Compiler compiler;
    const Schema *schema;
} Attempt;

static Formula *only_objects(Compiler *compiler, Formula *formula)
{
    Formula *objects = workspace_borrow(compiler->workspace, 1, sizeof *objects);
    Cases *cases = workspace_borrow(compiler->workspace, 1, sizeof *cases);

    cases_add(compiler, cases, case_of_kind(compiler, SHAPE_OBJECT));
    objects->cases = cases;
    return formula_and(compiler, formula, objects);
}

static unsigned declared_draft(const json_t *root)
{
    static const char mark[] = "json-schema.org/draft-0";
    const char *uri = json_string_value(json_field(root, "$schema"));
    const char *found = uri != NULL ? strstr(uri, mark) : NULL;

    return found != NULL ? (unsigned)(found[sizeof mark - 1] - '0') : UINT_MAX;
}

static bool is_linked_empty(const Formula *formula)
{
    return formula->linked[false] != NULL && formula->linked[false]->count == 0;
}

/* Finds what makes a formula empty: the innermost required subschema that has no value. */
static const json_t *find_empty_source(Compiler *compiler, Formula *formula)
{
    const json_t *source = compiler->root;

    for (size_t depth = 0; formula != NULL && depth < MAX_SCHEMA_DEPTH; depth++) {
        Cases cases = formula_resolve(compiler, formula, WRITTEN_VALUES);
        bool is_object = cases.count == 1 && cases.items[0]->kind == SHAPE_OBJECT;

        source = formula->kind == FORMULA_SOURCE ? formula->json : source;
        formula = NULL;
        for (size_t index = 0; is_object && index < cases.items[0]->object.count; index++) {
            const Property *property = &cases.items[0]->object.properties[index];

            formula = property->is_required && is_linked_empty(property->value) ? property->value
                                                                                : formula;
        }
    }
    return source;
}

static void compile(void *context)
{
    Attempt *attempt = context;
    Compiler *compiler = &attempt->compiler;

    compiler->origin = (Origin){compiler->root, "schema"};
    compiler->draft = declared_draft(compiler->root);
    formulas_start(compiler);

    Formula *root = formula_of_source(compiler, compiler->root);
    root = compiler->options.is_object ? only_objects(compiler, root) : root;
    attempt->schema = link_schema(compiler, root);

    if (attempt->schema->count == 0) {
        const json_t *source = find_empty_source(compiler, root);
        bool is_object = compiler->options.is_object && source == compiler->root;

        compiler->origin = (Origin){source, "schema"};
        refuse(compiler, "allows no %s", is_object ? "object" : "value");
    }
}

/* A failed attempt leaves nothing in the workspace. */
static Status try_compile(Attempt *attempt)
{
    Workspace *workspace = attempt->compiler.workspace;
    RegionMark kept = region_mark(&workspace->kept);
    RegionMark scratch = region_mark(&workspace->scratch);
    Status status = workspace_try(workspace, compile, attempt);

    region_rewind(&workspace->scratch, scratch);
    if (failed(status)) {
        region_rewind(&workspace->kept, kept);
    }
    return status;
}

static bool is_refusal(StatusCode code)
{
    return code == STATUS_UNIMPLEMENTED || code == STATUS_OUT_OF_RANGE;
}

/*
 * Ignoring a keyword under a negation would forbid valid values. So after a refusal all negations
 * are dropped first, and then each keyword that is still refused.
 */
static Status compile_leniently(Attempt *attempt)
{
    Origin ignored[MAX_IGNORED_KEYWORDS];
    Compiler next = attempt->compiler;
    Status status;

    next.ignored = ignored;
    for (;;) {
        attempt->compiler = next;
        workspace_ration(next.workspace, LENIENT_STEPS);
        status = try_compile(attempt);
        workspace_ration(next.workspace, 0);

        Origin origin = attempt->compiler.origin;
        bool is_hopeless = status.code == STATUS_OUT_OF_RANGE ||
                           next.ignored_count == MAX_IGNORED_KEYWORDS ||
                           json_object_get(origin.source, origin.keyword) == NULL;

        if (!is_refusal(status.code) || (next.is_relaxed && is_hopeless)) {
            break;
        }
        if (next.is_relaxed) {
            ignored[next.ignored_count++] = origin;
        }
        next.is_relaxed = true;
    }

    attempt->compiler = (Compiler){next.workspace, json_true(), next.options};
    return is_refusal(status.code) ? try_compile(attempt) : status;
}

Status schema_compile(Workspace *workspace, json_t *source, SchemaOptions options,
                      const Schema **schema)
{
    Attempt attempt = {{workspace, source, options}};
    Status status = options.is_lenient ? compile_leniently(&attempt) : try_compile(&attempt);
    Origin origin = attempt.compiler.origin;
    Pointer pointer = {0};

    *schema = attempt.schema;
    if (status.code != STATUS_UNIMPLEMENTED) {
        return status;
    }
    find_pointer(source, origin.source, &pointer);
    return reworded(status, "'%s' at #%s %s", origin.keyword, pointer.text, status.message);
}

const Schema *object_member(const Shape *shape, Text key)
{
    if (shape->kind != SHAPE_OBJECT) {
        return NULL;
    }

    const ObjectShape *object = &shape->object;
    Words names = object->keys[0].words;
    const Text *name = bsearch(&key, names.items, names.count, sizeof key, compare_leading_texts);

    if (name != NULL) {
        return object->members[name - names.items].value;
    }
    for (size_t index = 1; index < object->key_count; index++) {
        if (text_rule_matches(object->keys[index].text, key)) {
            return object->others[index - 1].value;
        }
    }
    return NULL;
}

unsigned schema_member_types(const Schema *schema, Text key)
{
    unsigned types = 0;

    for (const Shape *shape = schema->shapes; shape < schema->shapes + schema->count; shape++) {
        const Schema *value = object_member(shape, key);

        for (size_t index = 0; value != NULL && index < value->count; index++) {
            types |= type_of_shape(value->shapes[index].kind);
        }
    }
    return types;
}
