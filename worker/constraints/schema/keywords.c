/* Reads a subschema: its `type`, and the keywords that apply to values of any type. */
#include <math.h>
#include <string.h>

#include "worker/constraints/schema/compiler.h"

enum {
    JSON_TYPE_INTEGER = JSON_TYPE_ANY + 1,
    MAX_LEAST_COUNT = 1000000,
};

json_t *keyword_value(Compiler *compiler, const json_t *source, const char *keyword)
{
    json_t *value = json_object_get(source, keyword);

    workspace_spend(compiler->workspace, 2);
    if (value == NULL || (json_is_null(value) && strcmp(keyword, "const") != 0)) {
        return NULL;
    }
    for (size_t index = 0; index < compiler->ignored_count; index++) {
        const Origin *ignored = &compiler->ignored[index];

        if (ignored->source == source && strcmp(ignored->keyword, keyword) == 0) {
            return NULL;
        }
    }
    compiler->origin = (Origin){source, keyword};
    return value;
}

json_t *keyword_of_type(Compiler *compiler, const json_t *source, const char *keyword,
                        json_type type)
{
    static const char *const names[] = {
        [JSON_OBJECT] = "an object", [JSON_ARRAY] = "a list", [JSON_STRING] = "a string"};
    json_t *value = keyword_value(compiler, source, keyword);

    if (value != NULL && json_typeof(value) != type) {
        refuse(compiler, "must be %s", names[type]);
    }
    return value;
}

Formula *keyword_formula(Compiler *compiler, const json_t *source, const char *keyword)
{
    json_t *value = keyword_value(compiler, source, keyword);

    return value != NULL ? formula_of_source(compiler, value) : compiler->anything;
}

uint32_t keyword_count(Compiler *compiler, const json_t *source, const char *keyword,
                       uint32_t absent)
{
    const json_t *value = keyword_value(compiler, source, keyword);
    double count = json_number_value(value);

    if (value == NULL) {
        return absent;
    }
    if (!json_is_number(value) || count < 0 || count != floor(count)) {
        refuse(compiler, "must be a whole number from 0");
    }
    if (absent != UNBOUNDED && count > MAX_LEAST_COUNT) {
        refuse(compiler, "is over the limit of %d", MAX_LEAST_COUNT);
    }
    return (uint32_t)fmin(count, UNBOUNDED);
}

static unsigned type_named(Compiler *compiler, const json_t *name)
{
    static const struct {
        const char *name;
        unsigned bits;
    } types[] = {
        {"null", JSON_TYPE_NULL},       {"boolean", JSON_TYPE_BOOLEAN},
        {"integer", JSON_TYPE_INTEGER}, {"number", JSON_TYPE_NUMBER},
        {"string", JSON_TYPE_STRING},   {"array", JSON_TYPE_ARRAY},
        {"object", JSON_TYPE_OBJECT},   {"any", JSON_TYPE_ANY},
    };

    for (size_t index = 0; index < COUNT_OF(types); index++) {
        if (text_equals(json_text(name), text_of(types[index].name))) {
            return types[index].bits;
        }
    }
    refuse(compiler, "must name JSON's types");
}

static unsigned read_types(Compiler *compiler, const json_t *source)
{
    const json_t *type = keyword_value(compiler, source, "type");
    unsigned types = 0;

    if (!json_is_array(type)) {
        return type != NULL ? type_named(compiler, type) : JSON_TYPE_ANY;
    }
    for (size_t index = 0; index < json_array_size(type); index++) {
        types |= type_named(compiler, json_array_get(type, index));
    }
    return types;
}

/* NOLINTBEGIN(misc-no-recursion): subschemas nest, up to MAX_SCHEMA_DEPTH. */
static Cases read_typed_keywords(Compiler *compiler, const json_t *source)
{
    unsigned types = read_types(compiler, source);
    Cases cases = {0};

    for (ShapeKind kind = SHAPE_NULL; kind <= SHAPE_TRUE; kind++) {
        if (types & type_of_shape(kind)) {
            cases_add(compiler, &cases, case_of_kind(compiler, kind));
        }
    }
    if (types & (JSON_TYPE_NUMBER | JSON_TYPE_INTEGER)) {
        cases_add(compiler, &cases, read_number(compiler, source, !(types & JSON_TYPE_NUMBER)));
    }
    if (types & JSON_TYPE_STRING) {
        cases_add(compiler, &cases, read_string(compiler, source));
    }
    if (types & JSON_TYPE_ARRAY) {
        cases_add(compiler, &cases, read_array(compiler, source));
    }
    if (types & JSON_TYPE_OBJECT) {
        cases_add(compiler, &cases, read_object(compiler, source));
    }
    return cases;
}

/* Holds a subschema's cases while one keyword after another narrows them. */
typedef struct {
    Compiler *compiler;
    const json_t *source;
    Cases cases;
    /*
     * The current keyword precedes `properties`, so the properties that it adds are written first.
     */
    bool is_before_properties;
} Reader;

static void require(Reader *reader, Cases cases)
{
    reader->cases = reader->is_before_properties
                        ? cases_intersect(reader->compiler, cases, reader->cases)
                        : cases_intersect(reader->compiler, reader->cases, cases);
}

static Cases cases_of_source(Compiler *compiler, json_t *source)
{
    return formula_cases(compiler, formula_of_source(compiler, source));
}

/*
 * A condition and its branches name only some of an object's properties, so they must not close the
 * object to other keys.
 */
static Cases leaving_objects_open(Compiler *compiler, Cases cases)
{
    Cases open = {0};

    for (size_t index = 0; index < cases.count; index++) {
        Case *copy = case_copy(compiler, cases.items[index]);

        if (copy->kind == SHAPE_OBJECT) {
            copy->object.names_properties = false;
        }
        cases_add(compiler, &open, copy);
    }
    return open;
}

static size_t count_parts(Compiler *compiler, const json_t *list)
{
    if (!json_is_array(list)) {
        refuse(compiler, "must be a list");
    }
    return json_array_size(list);
}

static void apply_reference(Reader *reader, json_t *uri)
{
    json_t *target =
        json_is_string(uri) ? reference_target(reader->compiler, reader->source) : NULL;

    if (target == NULL) {
        refuse(reader->compiler, "must point to one part of this schema");
    }
    require(reader, cases_of_source(reader->compiler, target));
}

static void apply_const(Reader *reader, json_t *value)
{
    require(reader, read_constants(reader->compiler, &value, 1));
}

static void apply_enum(Reader *reader, json_t *list)
{
    size_t count = count_parts(reader->compiler, list);
    json_t **values = workspace_borrow(reader->compiler->workspace, count, sizeof(json_t *));

    for (size_t index = 0; index < count; index++) {
        values[index] = json_array_get(list, index);
    }
    require(reader, read_constants(reader->compiler, values, count));
}

static void apply_all_of(Reader *reader, json_t *list)
{
    size_t count = count_parts(reader->compiler, list);

    for (size_t step = 0; step < count; step++) {
        size_t index = reader->is_before_properties ? count - 1 - step : step;

        require(reader, cases_of_source(reader->compiler, json_array_get(list, index)));
    }
}

static void apply_alternatives(Reader *reader, json_t *list, bool are_exclusive)
{
    Compiler *compiler = reader->compiler;
    size_t count = count_parts(compiler, list);
    Formula **parts = workspace_borrow(compiler->workspace, count, sizeof(Formula *));
    Cases cases = {0};

    for (size_t index = 0; index < count; index++) {
        parts[index] = formula_of_source(compiler, json_array_get(list, index));
    }
    for (size_t index = 0; index < count; index++) {
        Cases part = formula_cases(compiler, parts[index]);

        cases_extend(compiler, &cases,
                     are_exclusive
                         ? cases_excluding(compiler, part, (Exclusion){parts, count, index})
                         : part);
    }
    require(reader, cases);
}

static void apply_any_of(Reader *reader, json_t *list)
{
    apply_alternatives(reader, list, false);
}

static void apply_one_of(Reader *reader, json_t *list)
{
    apply_alternatives(reader, list, true);
}

static Cases cases_outside(Compiler *compiler, Cases cases, json_t *source)
{
    Formula **formula = workspace_borrow(compiler->workspace, 1, sizeof(Formula *));

    *formula = formula_of_source(compiler, source);
    return cases_excluding(compiler, cases, (Exclusion){formula, 1, SIZE_MAX});
}

static void apply_not(Reader *reader, json_t *source)
{
    reader->cases = cases_outside(reader->compiler, reader->cases, source);
}

static void apply_if(Reader *reader, json_t *condition)
{
    Compiler *compiler = reader->compiler;
    if (compiler->draft < 7) {
        return;
    }

    Origin origin = compiler->origin;
    Formula *then = keyword_formula(compiler, reader->source, "then");
    Formula *otherwise = keyword_formula(compiler, reader->source, "else");
    Cases cases = {0};

    compiler->origin = origin;
    then = formula_and(compiler, formula_of_source(compiler, condition), then);
    cases_extend(compiler, &cases, formula_cases(compiler, then));
    cases_extend(compiler, &cases,
                 cases_outside(compiler, formula_cases(compiler, otherwise), condition));
    reader->cases = cases_intersect(compiler, reader->cases, leaving_objects_open(compiler, cases));
}

/* Returns the values that either are not objects with this key, or meet the demand. */
static Cases read_dependency(Compiler *compiler, Text key, json_t *demand)
{
    const Case *with_key = objects_by_key(compiler, key, true);
    Cases demanded = {0};
    Cases cases = {0};

    if (json_is_array(demand)) {
        cases_add(compiler, &demanded, objects_with(compiler, demand));
    } else {
        demanded = leaving_objects_open(compiler, cases_of_source(compiler, demand));
    }
    for (size_t index = 0; index < compiler->all_cases.count; index++) {
        const Case *any = compiler->all_cases.items[index];

        cases_add(compiler, &cases,
                  any->kind == SHAPE_OBJECT ? objects_by_key(compiler, key, false) : any);
    }
    cases_extend(compiler, &cases, cases_intersect(compiler, (Cases){&with_key, 1}, demanded));
    return cases;
}

static void apply_dependencies(Reader *reader, json_t *demands)
{
    const char *key = NULL;
    size_t size = 0;
    json_t *demand = NULL;

    if (!json_is_object(demands)) {
        refuse(reader->compiler, "must be an object");
    }
    json_object_keylen_foreach(demands, key, size, demand)
    {
        Cases cases = read_dependency(reader->compiler, (Text){key, size}, demand);

        reader->cases = cases_intersect(reader->compiler, reader->cases, cases);
    }
}

static void apply_unknown(Reader *reader, json_t *value)
{
    (void)value;
    refuse(reader->compiler, "cannot be enforced");
}

static void apply_keyword(Reader *reader, const char *name)
{
    static const struct {
        const char *name;
        void (*apply)(Reader *reader, json_t *value);
    } keywords[] = {
        {"$ref", apply_reference},
        {"const", apply_const},
        {"enum", apply_enum},
        {"allOf", apply_all_of},
        {"anyOf", apply_any_of},
        {"oneOf", apply_one_of},
        {"not", apply_not},
        {"if", apply_if},
        {"dependencies", apply_dependencies},
        {"dependentRequired", apply_dependencies},
        {"dependentSchemas", apply_dependencies},
        {"$dynamicRef", apply_unknown},
        {"$recursiveRef", apply_unknown},
        {"extends", apply_unknown}, /* `extends` and `disallow` are from draft 3. */
        {"disallow", apply_unknown},
    };

    for (size_t index = 0; index < COUNT_OF(keywords); index++) {
        json_t *value = strcmp(name, keywords[index].name) == 0
                            ? keyword_value(reader->compiler, reader->source, name)
                            : NULL;
        if (value != NULL) {
            keywords[index].apply(reader, value);
        }
    }
}

static Cases read_keywords(Compiler *compiler, json_t *source)
{
    Reader reader = {compiler, source, read_typed_keywords(compiler, source),
                     json_field(source, "properties") != NULL};

    for (void *at = json_object_iter(source); at != NULL; at = json_object_iter_next(source, at)) {
        const char *name = json_object_iter_key(at);

        workspace_spend(compiler->workspace, 5);
        reader.is_before_properties &= strcmp(name, "properties") != 0;
        apply_keyword(&reader, name);
    }
    return reader.cases;
}

Cases read_source(Compiler *compiler, json_t *source)
{
    Reader reader = {compiler, source, compiler->all_cases};

    /* Up to draft 7, the keywords beside `$ref` do not count. */
    if (compiler->draft <= 7 && json_field(source, "$ref") != NULL) {
        apply_keyword(&reader, "$ref");
    } else {
        reader.cases = read_keywords(compiler, source);
    }

    /* OpenAPI 3.0 and Gemini use `nullable` in place of the type "null". */
    if (json_is_true(json_field(source, "nullable"))) {
        Cases cases = {0};

        cases_add(compiler, &cases, case_of_kind(compiler, SHAPE_NULL));
        cases_extend(compiler, &cases, reader.cases);
        return cases;
    }
    return reader.cases;
}
/* NOLINTEND(misc-no-recursion) */
