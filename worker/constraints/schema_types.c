/* The keywords of each type of value. */
#include <math.h>

#include "worker/constraints/pattern.h"
#include "worker/constraints/schema_walk.h"

/* XGrammar has a shape for these. Any other format is an annotation, as all are in the standard. */
#define SHAPED_FORMATS "date time date-time duration email hostname ipv4 ipv6 uuid uri"

#define LARGEST_INTEGER 9007199254740991.0 /* Beyond it, a double skips some. */
#define LARGEST_NUMBER 1e15
#define NUMBER_STEP 1e-6 /* XGrammar gives a number that has bounds up to six decimals. */

enum {
    /* XGrammar ignores a `multipleOf` beyond these. */
    LARGEST_FACTOR = 1024,
    WIDEST_RANGE_OF_MULTIPLES = 9999,
};

/* NOLINTBEGIN(misc-no-recursion): see schema.c. */

/* It stays as it is if the keyword is missing. */
static bool read_number(Walk *walk, const json_t *schema, const char *keyword, double *number)
{
    const json_t *value = json_object_get(schema, keyword);

    *number = json_is_number(value) ? json_number_value(value) : *number;
    return value == NULL || json_is_number(value) || walk_refuse(walk, keyword, "must be a number");
}

static bool read_counts(Walk *walk, const json_t *schema, const char *least, const char *most,
                        Lengths *counts)
{
    *counts = (Lengths){0, INFINITY};
    if (!read_number(walk, schema, least, &counts->least) ||
        !read_number(walk, schema, most, &counts->most)) {
        return false;
    }

    counts->least = fmax(ceil(counts->least), 0);
    counts->most = isinf(counts->most) ? INFINITY : fmin(floor(counts->most), MAX_COUNTED);
    if (counts->least > MAX_REPEAT_COUNT) {
        return walk_refuse(walk, least, "is over the limit of 10000");
    }
    return counts->least <= counts->most || walk_refuse(walk, most, "allows no value");
}

static bool put_counts(json_t *schema, const char *least, const char *most, Lengths counts)
{
    return (counts.least == 0 || put(schema, least, json_integer((json_int_t)counts.least))) &&
           (isinf(counts.most) || put(schema, most, json_integer((json_int_t)counts.most)));
}

__attribute__((noinline)) static json_t *narrow_pattern(Walk *walk, const json_t *pattern,
                                                        Lengths lengths)
{
    if (!json_is_string(pattern)) {
        return walk_refuse(walk, "pattern", "must be a string");
    }

    Buffer regex = {0};
    Status status = pattern_rewrite_for_json(json_text(pattern), lengths, &regex);
    json_t *narrowed = NULL;

    if (!failed(status)) {
        narrowed = json_stringn(regex.data, regex.size);
    } else if (status.code == STATUS_UNIMPLEMENTED) {
        walk_refuse(walk, "pattern", status.message);
    }
    buffer_free(&regex);
    return narrowed;
}

static bool narrow_string(Walk *walk, json_t *schema, json_t *narrowed)
{
    const json_t *pattern = json_object_get(schema, "pattern");
    json_t *format = json_object_get(schema, "format");
    Lengths lengths;

    if (!read_counts(walk, schema, "minLength", "maxLength", &lengths)) {
        return false;
    }
    if (pattern != NULL) {
        return put(narrowed, "pattern", narrow_pattern(walk, pattern, lengths));
    }
    if (name_in(json_text(format).data, SHAPED_FORMATS) && lengths.least <= 1 &&
        isinf(lengths.most)) {
        return put(narrowed, "format", json_string(json_string_value(format)));
    }
    return put_counts(narrowed, "minLength", "maxLength", lengths);
}

/* A bound of each kind. Infinite where there is none. */
typedef struct {
    double inclusive;
    double exclusive;
} Bound;

/* The least that is allowed. For an upper bound, both it and the result are negated. */
static double least_allowed(Bound bound, bool is_integer)
{
    double largest = is_integer ? LARGEST_INTEGER : LARGEST_NUMBER;
    double above = is_integer ? floor(bound.exclusive) + 1
                              : bound.exclusive + fmax(NUMBER_STEP, fabs(bound.exclusive) * 1e-15);
    double least = fmax(is_integer ? ceil(bound.inclusive) : bound.inclusive,
                        isinf(bound.exclusive) ? -INFINITY : above);

    return isinf(least) ? least : fmax(least, -largest);
}

static bool read_range(Walk *walk, const json_t *schema, bool is_integer, Lengths *range)
{
    double largest = is_integer ? LARGEST_INTEGER : LARGEST_NUMBER;
    Bound lower = {-INFINITY, -INFINITY};
    Bound upper = {INFINITY, INFINITY};

    if (!read_number(walk, schema, "minimum", &lower.inclusive) ||
        !read_number(walk, schema, "exclusiveMinimum", &lower.exclusive) ||
        !read_number(walk, schema, "maximum", &upper.inclusive) ||
        !read_number(walk, schema, "exclusiveMaximum", &upper.exclusive)) {
        return false;
    }
    range->least = least_allowed(lower, is_integer);
    range->most = -least_allowed((Bound){-upper.inclusive, -upper.exclusive}, is_integer);

    const char *upper_keyword = isinf(upper.inclusive) ? "exclusiveMaximum" : "maximum";
    double width = range->most - range->least;
    if (range->least > largest) {
        return walk_refuse(walk, isinf(lower.inclusive) ? "exclusiveMinimum" : "minimum",
                           "is too large to be enforced");
    }
    if (range->most < -largest) {
        return walk_refuse(walk, upper_keyword, "is too small to be enforced");
    }
    return width == 0 || width >= 2 * NUMBER_STEP ||
           walk_refuse(walk, upper_keyword, "allows no value with up to six decimals");
}

static bool narrow_multiples(Walk *walk, json_t *schema, Lengths range, json_t *narrowed)
{
    double factor = 1;

    if (!read_number(walk, schema, "multipleOf", &factor)) {
        return false;
    }
    if (factor == 1) {
        return true;
    }

    bool is_unbounded = isinf(range.least) && isinf(range.most);
    if (factor < 1 || factor > LARGEST_FACTOR || fmod(factor, 1) != 0 ||
        (!is_unbounded && range.most - range.least > WIDEST_RANGE_OF_MULTIPLES)) {
        return walk_refuse(walk, "multipleOf",
                           "must be a whole number up to 1024, with no bounds or with two that "
                           "are under 10000 apart");
    }
    if (!is_unbounded && ceil(range.least / factor) * factor > range.most) {
        return walk_refuse(walk, "multipleOf", "allows no value");
    }
    return put(narrowed, "multipleOf", json_integer((json_int_t)factor));
}

static bool narrow_integer(Walk *walk, json_t *schema, json_t *narrowed)
{
    Lengths range;

    return read_range(walk, schema, true, &range) &&
           narrow_multiples(walk, schema, range, narrowed) &&
           (isinf(range.least) ||
            put(narrowed, "minimum", json_integer((json_int_t)range.least))) &&
           (isinf(range.most) || put(narrowed, "maximum", json_integer((json_int_t)range.most)));
}

static bool narrow_number(Walk *walk, json_t *schema, json_t *narrowed)
{
    Lengths range;

    if (json_object_get(schema, "multipleOf") != NULL) {
        return walk_refuse(walk, "multipleOf", "can be enforced only on an integer");
    }
    if (!read_range(walk, schema, false, &range)) {
        return false;
    }
    if (range.least == range.most) {
        return put(narrowed, "const", json_real(range.least));
    }
    return (isinf(range.least) || put(narrowed, "minimum", json_real(range.least))) &&
           (isinf(range.most) || put(narrowed, "maximum", json_real(range.most)));
}

static json_t *narrow_prefix(Walk *walk, const char *keyword, json_t *prefix, size_t count)
{
    json_t *narrowed = json_array();

    for (size_t index = 0; index < count && narrowed != NULL; index++) {
        json_list_append(&narrowed,
                         narrow_item(walk, keyword, index, json_array_get(prefix, index)));
    }
    return narrowed;
}

/* Before draft 2020-12, a tuple's schemas were in `items`. A tuple gets no items beyond its own. */
static bool narrow_array(Walk *walk, json_t *schema, json_t *narrowed)
{
    bool is_old_tuple = json_is_array(json_object_get(schema, "items"));
    const char *prefix_keyword = is_old_tuple ? "items" : "prefixItems";
    const char *rest_keyword = is_old_tuple ? "additionalItems" : "items";
    json_t *prefix = json_object_get(schema, prefix_keyword);
    json_t *rest = json_object_get(schema, rest_keyword);
    Lengths counts;

    if (!read_counts(walk, schema, "minItems", "maxItems", &counts)) {
        return false;
    }
    if ((prefix != NULL && !json_is_array(prefix)) ||
        (is_old_tuple && json_object_get(schema, "prefixItems") != NULL)) {
        return walk_refuse(walk, "prefixItems", "must be the only list of items' schemas");
    }

    size_t prefix_size = (size_t)fmin((double)json_array_size(prefix), counts.most);
    bool needs_more = counts.least > (double)prefix_size;
    bool is_closed = json_is_false(rest) || counts.most == (double)prefix_size ||
                     (rest == NULL && prefix_size > 0 && !needs_more);
    if (is_closed && needs_more) {
        return walk_refuse(walk, "minItems", "allows no value");
    }

    return put_counts(narrowed, "minItems", "maxItems", counts) &&
           put(narrowed, "prefixItems", narrow_prefix(walk, prefix_keyword, prefix, prefix_size)) &&
           put(narrowed, "items",
               is_closed
                   ? json_false()
                   : narrow_under(walk, rest_keyword, NULL, rest != NULL ? rest : json_true()));
}

static bool is_list_of_names(const json_t *list)
{
    for (size_t index = 0; index < json_array_size(list); index++) {
        const json_t *name = json_array_get(list, index);

        if (!json_is_string(name) || text_of(json_string_value(name)).size < json_text(name).size) {
            return false;
        }
    }
    return json_is_array(list);
}

static json_t *schema_of_others(const json_t *schema)
{
    json_t *others = json_object_get(schema, "additionalProperties");

    return others != NULL ? others : json_true();
}

/* With those that only `required` names. */
static json_t *narrow_properties(Walk *walk, json_t *schema)
{
    json_t *given = json_object_get(schema, "properties");
    const json_t *required = json_object_get(schema, "required");
    json_t *narrowed = json_object();
    bool is_whole = true;
    const char *name = NULL;
    json_t *property = NULL;

    json_object_foreach (given, name, property) {
        is_whole =
            is_whole && (json_is_false(property) ||
                         put(narrowed, name, narrow_under(walk, "properties", name, property)));
    }

    for (size_t index = 0; index < json_array_size(required) && is_whole; index++) {
        name = json_string_value(json_array_get(required, index));

        if (json_object_get(narrowed, name) != NULL) {
            continue;
        }
        is_whole =
            json_object_get(given, name) != NULL || json_is_false(schema_of_others(schema))
                ? walk_refuse(walk, "required", "has a name that the object may not have") != NULL
                : put(narrowed, name,
                      narrow_under(walk, "additionalProperties", NULL, schema_of_others(schema)));
    }
    return kept_if(is_whole, narrowed);
}

/* Only the simplest `propertyNames` can be checked against names that are given. */
static bool allows_names(Walk *walk, json_t *rule, json_t *properties)
{
    json_t *assertions = schema_assertions(walk, rule);
    const json_t *listed = json_object_get(assertions, "enum");
    bool allows = assertions != NULL &&
                  json_object_size(assertions) ==
                      (size_t)json_field_is(assertions, "type", "string") + (listed != NULL);
    const char *name = NULL;
    json_t *property = NULL;

    json_object_foreach (properties, name, property) {
        json_t *value = json_string(name);

        allows = allows && (listed == NULL || json_list_has(listed, value));
        json_decref(value);
    }
    json_decref(assertions);
    return allows || walk_refuse(walk, "propertyNames", "cannot be enforced beside given names");
}

/*
 * It gets no names beyond its own. Another one could repeat one of these in a different spelling,
 * such as "\u0061" for "a", and so replace its value.
 */
static bool narrow_record(Walk *walk, json_t *schema, Lengths counts, json_t *narrowed)
{
    json_t *required = json_object_get(schema, "required");
    json_t *names = json_object_get(schema, "propertyNames");

    if (json_object_get(schema, "patternProperties") != NULL) {
        return walk_refuse(walk, "patternProperties", "cannot be enforced beside given names");
    }
    if (!put(narrowed, "properties", narrow_properties(walk, schema))) {
        return false;
    }

    json_t *properties = json_object_get(narrowed, "properties");
    if (counts.least > (double)json_object_size(properties)) {
        return walk_refuse(walk, "minProperties", "is more than the properties that are named");
    }
    if (counts.most < (double)json_array_size(required)) {
        return walk_refuse(walk, "maxProperties", "allows no value");
    }
    return (names == NULL || allows_names(walk, names, properties)) &&
           (required == NULL || put(narrowed, "required", json_incref(required))) &&
           put(narrowed, "additionalProperties", json_false());
}

/* Takes `rule`. */
static bool narrow_names(Walk *walk, const char *keyword, json_t *rule, json_t *narrowed)
{
    json_t *strings = json_pack("{ss}", "type", "string");
    json_t *merged =
        strings != NULL && rule != NULL ? schema_merge(walk, keyword, rule, strings) : NULL;
    json_t *names = merged != NULL ? narrow_under(walk, keyword, NULL, merged) : NULL;

    json_decref(rule);
    json_decref(strings);
    json_decref(merged);
    if (!put(narrowed, "propertyNames", names)) {
        return false;
    }
    return schema_types(walk, walk->result, names) == TYPE_STRING ||
           walk_refuse(walk, keyword, "cannot be enforced");
}

static bool narrow_map(Walk *walk, json_t *schema, Lengths counts, json_t *narrowed)
{
    json_t *patterns = json_object_get(schema, "patternProperties");
    json_t *names = json_object_get(schema, "propertyNames");

    /* A grammar cannot keep a name from coming twice. */
    if (counts.least > 1) {
        return walk_refuse(walk, "minProperties", "can be only 0 or 1 where no property is named");
    }
    if (patterns == NULL) {
        return (names == NULL ||
                narrow_names(walk, "propertyNames", json_incref(names), narrowed)) &&
               put(narrowed, "additionalProperties",
                   narrow_under(walk, "additionalProperties", NULL, schema_of_others(schema)));
    }
    if (json_object_size(patterns) != 1 || names != NULL) {
        return walk_refuse(walk, "patternProperties",
                           "can have only one pattern, and no 'propertyNames' beside it");
    }

    const char *pattern = json_object_iter_key(json_object_iter(patterns));
    return narrow_names(walk, "patternProperties", json_pack("{ss}", "pattern", pattern),
                        narrowed) &&
           put(narrowed, "additionalProperties",
               narrow_under(walk, "patternProperties", pattern,
                            json_object_get(patterns, pattern)));
}

static bool narrow_object(Walk *walk, json_t *schema, json_t *narrowed)
{
    const json_t *properties = json_object_get(schema, "properties");
    const json_t *required = json_object_get(schema, "required");
    const json_t *others = json_object_get(schema, "additionalProperties");
    Lengths counts;

    if (properties != NULL && !json_is_object(properties)) {
        return walk_refuse(walk, "properties", "must be an object");
    }
    if (required != NULL && !is_list_of_names(required)) {
        return walk_refuse(walk, "required", "must be a list of names");
    }
    if (!read_counts(walk, schema, "minProperties", "maxProperties", &counts) ||
        !put_counts(narrowed, "minProperties", "maxProperties", counts)) {
        return false;
    }

    /* An empty `properties` with nothing beside it is how a tool says that it has no arguments. */
    bool has_names = json_object_size(properties) + json_array_size(required) > 0;
    bool is_empty = json_object_get(schema, "patternProperties") == NULL &&
                    (json_is_false(others) || (others == NULL && properties != NULL));

    return (has_names || is_empty ? narrow_record : narrow_map)(walk, schema, counts, narrowed);
}

static const struct {
    const char *name;
    unsigned types;
    const char *keywords;
    bool (*narrow)(Walk *walk, json_t *schema, json_t *narrowed);
} kinds[] = {
    {"object", TYPE_OBJECT,
     "properties required additionalProperties patternProperties propertyNames minProperties "
     "maxProperties",
     narrow_object},
    {"array", TYPE_ARRAY, "items prefixItems minItems maxItems", narrow_array},
    {"string", TYPE_STRING, "minLength maxLength pattern", narrow_string},
    {"number", TYPE_INTEGER | TYPE_FRACTION,
     "minimum maximum exclusiveMinimum exclusiveMaximum multipleOf", narrow_number},
    {"integer", TYPE_INTEGER, "", narrow_integer},
    {"boolean", TYPE_BOOLEAN, ""},
    {"null", TYPE_NULL, ""},
};

/* A schema without a `type` is taken to mean those that it has keywords for. */
static unsigned intended_types(json_t *schema)
{
    unsigned types = 0;

    for (size_t kind = 0; kind < COUNT_OF(kinds); kind++) {
        types |= schema_has_one_of(schema, kinds[kind].keywords) ? kinds[kind].types : 0;
    }
    if (types == 0 || json_object_get(schema, "type") != NULL) {
        schema_stated_types(schema, &types);
    }
    return types;
}

json_t *narrow_by_type(Walk *walk, json_t *schema)
{
    unsigned types = intended_types(schema);
    if (types == 0) {
        return walk_refuse(walk, "type", "allows no value");
    }

    json_t *alternatives = json_array();
    for (size_t kind = 0; kind < COUNT_OF(kinds) && alternatives != NULL; kind++) {
        if ((types & kinds[kind].types) == kinds[kind].types) {
            json_t *narrowed = json_pack("{ss}", "type", kinds[kind].name);
            bool is_whole = narrowed != NULL && (kinds[kind].narrow == NULL ||
                                                 kinds[kind].narrow(walk, schema, narrowed));

            json_list_append(&alternatives, kept_if(is_whole, narrowed));
            types &= ~kinds[kind].types;
        }
    }

    json_t *narrowed = json_array_size(alternatives) == 1
                           ? json_incref(json_array_get(alternatives, 0))
                           : json_pack("{sO}", "anyOf", alternatives);
    json_decref(alternatives);
    return narrowed;
}
/* NOLINTEND(misc-no-recursion) */
