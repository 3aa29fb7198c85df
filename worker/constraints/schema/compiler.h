/*
 * Declares what the files that compile a schema share. A compile has four stages:
 *
 *     keywords.c     reads a subschema into cases: alternatives that each have one type.
 *     cases.c        intersects cases, for `allOf` and for keywords that stand side by side.
 *     subtraction.c  takes out of a case what `not`, `oneOf` and `if` exclude from it.
 *     link.c         turns the reachable cases into shapes, and drops those with no value.
 *
 * A case refers to its members' schemas as formulas, which are read only when they are needed, so a
 * recursive schema does not recurse without end. Cases and formulas are in scratch memory.
 */
#pragma once

#include "worker/constraints/regular/pattern.h"
#include "worker/constraints/schema/shape.h"
#include "worker/constraints/schema/table.h"

enum {
    MAX_SCHEMA_DEPTH = 128, /* How deeply `allOf`, `$ref` and the like may nest on one value. */
    MAX_CASES = 4096,       /* The most alternatives that one value may have. */
};

/* A keyword and the subschema that has it, so that a refusal can name them. */
typedef struct {
    const json_t *source;
    const char *keyword;
} Origin;

typedef struct Formula Formula;

/* A pending subtraction: the values of these formulas must still be taken out of a case. */
typedef struct Exclusion {
    Formula *const *formulas;
    size_t count;
    size_t spared; /* The index of a formula to skip, which in a `oneOf` is the case's own. */
    Origin origin;
    const struct Exclusion *next;
} Exclusion;

typedef struct Pattern {
    Text source;
    const struct Pattern *next;
} Pattern;

typedef struct {
    const TextRule *rule;

    /*
     * `rule` is the intersection of these parts. They are kept because a pattern's negation is
     * compiled from its source.
     */
    const TextRule *without_patterns;
    const Pattern *patterns;
} TextCase;

typedef struct {
    Formula *value;
    /* See Item in shape.h. Either all of an array's positions have this or none. */
    Formula *witness;
} Position;

typedef struct {
    const Position *positions; /* The last position also stands for all later items. */
    size_t count;
    Origin uniqueness; /* The `uniqueItems` keyword. Its source is NULL if items may repeat. */
} ArrayCase;

#define NO_RANK SIZE_MAX

typedef struct {
    Text name;
    Formula *value;
    bool is_required;
    size_t rank; /* The name's place in `properties`, or NO_RANK if another keyword names it. */
} Property;

/* A set of keys that an object does not name, as in `patternProperties`, and their values. */
typedef struct {
    const TextRule *keys;
    Formula *value;
} KeyClass;

typedef struct {
    const KeyClass *items;
    size_t count;
} KeyClasses;

typedef struct {
    const Property *properties; /* The properties are sorted by name. */
    size_t count;
    size_t rank_count;

    KeyClasses others;    /* Every key that is not named is in one of these classes. */
    KeyClasses witnesses; /* If this is not empty, some unnamed member must fit one of them. */

    /* If a schema names properties and says nothing of other keys, an answer gets no other keys. */
    bool names_properties;
    bool speaks_of_others;
} ObjectCase;

/* A set of values of one type. A formula is the union of its cases. */
typedef struct {
    ShapeKind kind;
    const Exclusion *exclusions;
    uint32_t least; /* `least` and `most` bound the number of an array's or an object's members. */
    uint32_t most;
    union {
        const NumberRule *number;
        TextCase text;
        Words words;
        ArrayCase array;
        ObjectCase object;
    };
} Case;

typedef LIST(const Case *) Cases;

typedef enum {
    VALID_VALUES,   /* Exactly the values that the standard calls valid, as negation needs. */
    WRITTEN_VALUES, /* The valid values, less objects with keys that the schema does not mention. */
} Reading;

/*
 * A set of values, as an expression over subschemas. Equal formulas share one struct, so each is
 * read once.
 */
struct Formula {
    enum {
        FORMULA_SOURCE,   /* The values that are valid under `json`. */
        FORMULA_CONSTANT, /* The single value `json`. */
        FORMULA_NOT,      /* The values that are not in parts[0]. */
        FORMULA_ALL,      /* The values that are in every part. */
    } kind;
    json_t *json;
    Formula **parts;
    size_t part_count;
    Origin origin; /* The keyword that first asked for a negation or an intersection. */

    /* These fields cache each stage's result, and are NULL until that stage has run. */
    const Cases *cases;
    const Cases *resolved[2]; /* The index is a Reading. */
    Schema *linked[2];        /* The index says whether the values are items under `uniqueItems`. */
    bool is_being_checked;
};

typedef struct {
    Workspace *workspace;
    json_t *root;
    SchemaOptions options;
    /* The draft that `$schema` declares, 3 to 7, or UINT_MAX for a later one or none. */
    unsigned draft;

    /*
     * A lenient compile that was refused is tried again relaxed: without negations, and without the
     * keywords in `ignored`.
     */
    bool is_relaxed;
    const Origin *ignored;
    size_t ignored_count;

    Origin origin; /* The current keyword, which a refusal names. */
    size_t depth;
    bool is_probing; /* Cases are being read only to see whether two are disjoint. */

    Formula *anything;
    Formula *nothing;
    const TextRule *any_text;
    Cases all_cases;
    KeyClasses no_others;

    Table formulas;
    Table patterns;
    Table resources; /* Maps a subschema with `$ref` to the nearest one around it with `$id`. */
    LIST(json_t *) identified; /* The subschemas with `$id` or `$anchor`. */
    bool is_indexed;
} Compiler;

/* Refuses the schema. The message follows the current keyword's name, as "must be a list" does. */
#define refuse(compiler, ...) \
    workspace_fail((compiler)->workspace, STATUS_UNIMPLEMENTED, __VA_ARGS__)

/* formulas.c makes formulas, and reads each into cases when it is first needed. */

void formulas_start(Compiler *compiler);
Formula *formula_of_source(Compiler *compiler, json_t *source);
Formula *formula_of_constant(Compiler *compiler, json_t *value);
Formula *formula_and(Compiler *compiler, Formula *first, Formula *second);
Formula *formula_without(Compiler *compiler, Formula *first, Formula *second);

/* Returns a formula's cases, which may still have exclusions. */
Cases formula_cases(Compiler *compiler, Formula *formula);

/* Counts one more level of subschemas, or refuses. The caller decrements `depth` afterwards. */
void compiler_descend(Compiler *compiler);

/* references.c follows `$ref`, and finds a subschema's place for error messages. */

/* Returns what a subschema's `$ref` points to, or NULL if that is not in this document. */
json_t *reference_target(Compiler *compiler, const json_t *source);

typedef struct {
    char text[400];
} Pointer;

/* Writes the JSON pointer of `source` into a zeroed Pointer. Returns false if `root` lacks it. */
bool find_pointer(json_t *root, const json_t *source, Pointer *pointer);

/* keywords.c reads a subschema's keywords. */

/* Returns a keyword's value, and makes it the current keyword. Returns NULL if it is absent. */
json_t *keyword_value(Compiler *compiler, const json_t *source, const char *keyword);

/* Like keyword_value, but refuses a value of another type. */
json_t *keyword_of_type(Compiler *compiler, const json_t *source, const char *keyword,
                        json_type type);

/* Returns the formula of a keyword's subschema. An absent keyword allows every value. */
Formula *keyword_formula(Compiler *compiler, const json_t *source, const char *keyword);

uint32_t keyword_count(Compiler *compiler, const json_t *source, const char *keyword,
                       uint32_t absent);

Cases read_source(Compiler *compiler, json_t *source);

/* scalars.c and containers.c read each type's keywords. NULL means that no value is valid. */

const TextRule *compile_pattern(Compiler *compiler, Text pattern, MatchMode mode);
const Case *read_number(Compiler *compiler, const json_t *source, bool is_integer);
const Case *read_string(Compiler *compiler, const json_t *source);
const Case *read_array(Compiler *compiler, const json_t *source);
const Case *read_object(Compiler *compiler, const json_t *source);
Cases read_constants(Compiler *compiler, json_t *const *values, size_t count);
const Case *read_constant_container(Compiler *compiler, json_t *value);

/* Returns the case of the objects that have all of `keys`, which is a list of strings. */
const Case *objects_with(Compiler *compiler, const json_t *keys);

/* Returns the case of the objects that have this key, or of those that lack it. */
const Case *objects_by_key(Compiler *compiler, Text key, bool has_it);

/* cases.c makes and intersects cases. */

/* Returns the case that has every value of a kind. The kind must not be SHAPE_WORDS. */
const Case *case_of_kind(const Compiler *compiler, ShapeKind kind);

Case *case_copy(Compiler *compiler, const Case *original);

/* These three functions return NULL for a NULL rule or an empty list of words. */
const Case *case_of_text(Compiler *compiler, const TextRule *rule);
const Case *case_of_number(Compiler *compiler, const NumberRule *rule);
const Case *case_of_words(Compiler *compiler, Words words);

/* Filters `words` down to those that the case `strings` has, or to those that it lacks. */
Words words_by_case(Compiler *compiler, Words words, const Case *strings, bool has_them);

/* Adds a case to the list, unless the case is NULL. */
void cases_add(Compiler *compiler, Cases *cases, const Case *added);
void cases_extend(Compiler *compiler, Cases *cases, Cases added);
Cases cases_excluding(Compiler *compiler, Cases cases, Exclusion exclusion);
Cases cases_intersect(Compiler *compiler, Cases first, Cases second);
const Case *case_intersect(Compiler *compiler, const Case *first, const Case *second);

/* These tests are quick and conservative: they return false where they cannot tell. */
bool cases_are_disjoint(Compiler *compiler, const Case *first, const Case *second);
bool formulas_are_disjoint(Compiler *compiler, Formula *first, Formula *second);

static inline Position array_position(const ArrayCase *array, size_t index)
{
    return array->positions[smaller(index, array->count - 1)];
}

/* Returns what an object's case demands of a key, whether or not the case names that key. */
Property object_property(Compiler *compiler, const ObjectCase *object, Text name);

/* Lists what `object` demands of each key that either it or `other` names, sorted by name. */
Property *list_properties(Compiler *compiler, const ObjectCase *object, const ObjectCase *other,
                          size_t *count);

/* Makes a class of the keys that each pair of classes shares, and combines the pair's values. */
KeyClasses classes_combine(Compiler *compiler, KeyClasses first, KeyClasses second,
                           Formula *(*combine)(Compiler *compiler, Formula *, Formula *));

/* subtraction.c carries out exclusions. */

/* Returns a formula's cases, with their exclusions subtracted. */
Cases formula_resolve(Compiler *compiler, Formula *formula, Reading reading);

/* Subtracts the values of `removed` from `cases`. Neither list may have pending exclusions. */
Cases cases_subtract(Compiler *compiler, Cases cases, Cases removed, Reading reading);

/* link.c turns the root formula into the compiled schema, in kept memory. */

const Schema *link_schema(Compiler *compiler, Formula *root);
