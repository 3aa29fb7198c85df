/*
 * What the files that compile a schema share. A compile has four stages:
 *
 *   keywords.c     reads a subschema into cases: alternatives that each have one type.
 *   cases.c        intersects cases, for `allOf` and for keywords that stand side by side.
 *   subtraction.c  takes out of a case what `not`, `oneOf` and `if` exclude from it.
 *   link.c         turns the cases that can be reached into shapes, and drops those with no value.
 *
 * A case refers to its members' schemas as formulas, which are read only when they are needed. That
 * is how recursion ends. All of this is in scratch memory.
 */
#pragma once

#include "worker/constraints/regular/pattern.h"
#include "worker/constraints/schema/shape.h"

enum {
    MAX_SCHEMA_DEPTH = 128, /* Of subschemas that apply to one value, as in `allOf` or `$ref`. */
    MAX_CASES = 4096,       /* Of one value. */
};

/* A keyword of a subschema, which a refusal names. */
typedef struct {
    const json_t *source;
    const char *keyword;
} Origin;

typedef struct Formula Formula;

/* The values of some formulas, which a case does not have. */
typedef struct Exclusion {
    Formula *const *formulas;
    size_t count;
    size_t spared; /* The index of a formula that does not count: the case's own in a `oneOf`. */
    Origin origin;
    const struct Exclusion *next;
} Exclusion;

typedef struct Pattern {
    Text source;
    const struct Pattern *next;
} Pattern;

typedef struct {
    const TextRule *rule;

    /* The same strings in parts, since a pattern's negation is compiled from its source. */
    const TextRule *without_patterns;
    const Pattern *patterns;
} TextCase;

typedef struct {
    Formula *value;
    Formula *witness; /* See Item. It is NULL in all positions or in none. */
} Position;

typedef struct {
    const Position *positions; /* The last also serves all later ones. */
    size_t count;
    Origin uniqueness; /* Its source is NULL if items may repeat. */
} ArrayCase;

#define NO_RANK SIZE_MAX

typedef struct {
    Text name;
    Formula *value;
    bool is_required;
    size_t rank; /* The order of `properties`. A name from elsewhere has NO_RANK. */
} Property;

typedef struct {
    const TextRule *keys;
    Formula *value;
} KeyClass;

typedef struct {
    const KeyClass *items;
    size_t count;
} KeyClasses;

typedef struct {
    const Property *properties; /* They are sorted by name. */
    size_t count;
    size_t rank_count;

    KeyClasses others;    /* Every other key is in one of these. */
    KeyClasses witnesses; /* If there are any, some other member must fit one. */

    /* An object that names properties and says nothing of others is written without others. */
    bool names_properties;
    bool speaks_of_others;
} ObjectCase;

typedef struct {
    ShapeKind kind;
    const Exclusion *exclusions;
    uint32_t least; /* This and the next count an array's or an object's members. */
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
    VALID_VALUES,   /* Exactly what the standard calls valid. Negation needs these. */
    WRITTEN_VALUES, /* The same, less the objects with keys that the schema says nothing of. */
} Reading;

/* A set of values. Equal formulas are one object, so each is read once. */
struct Formula {
    enum {
        FORMULA_SOURCE,   /* The values that are valid under `json`. */
        FORMULA_CONSTANT, /* The value `json`. */
        FORMULA_NOT,      /* The values that parts[0] lacks. */
        FORMULA_ALL,      /* The values that all parts have. */
    } kind;
    json_t *json;
    Formula **parts;
    size_t part_count;
    Origin origin; /* The keyword that first asked for a negation or an intersection. */

    /* What each stage has found, or NULL. */
    const Cases *cases;
    const Cases *resolved[2]; /* By Reading. */
    Schema *linked[2];        /* By whether the values must be unique. */
    bool is_being_checked;
};

typedef struct TableSlot TableSlot;

/* A hash table from bytes to pointers. A zeroed one is empty. */
typedef struct {
    TableSlot *slots;
    size_t count;
    size_t capacity;
} Table;

typedef struct {
    Workspace *workspace;
    json_t *root;
    SchemaOptions options;
    unsigned draft; /* What `$schema` declares: 3 to 7, or more for any later draft or none. */

    /* A lenient compile that was refused is tried again without negations, and without these. */
    bool is_relaxed;
    const Origin *ignored;
    size_t ignored_count;

    Origin origin; /* The keyword at hand. */
    size_t depth;
    bool is_probing; /* Cases are being read only to see whether two are disjoint. */

    Formula *anything;
    Formula *nothing;
    const TextRule *any_text;
    Cases all_cases;
    KeyClasses no_others;

    Table formulas;
    Table patterns;
    Table resources; /* From a subschema with `$ref` to the nearest one around it with `$id`. */
    LIST(json_t *) identified; /* The subschemas with `$id` or `$anchor`. */
    bool is_indexed;
} Compiler;

/* `reason` goes on from the name of the keyword at hand, as in "must be a list". */
#define refuse(compiler, ...) \
    workspace_fail((compiler)->workspace, STATUS_UNIMPLEMENTED, __VA_ARGS__)

/* formulas.c */

/* Where the key's value is kept. That is NULL for a new key, and moves when another is added. */
void **table_slot(Workspace *workspace, Table *table, Text key);

void formulas_start(Compiler *compiler);
Formula *formula_of_source(Compiler *compiler, json_t *source);
Formula *formula_of_constant(Compiler *compiler, json_t *value);
Formula *formula_and(Compiler *compiler, Formula *first, Formula *second);
Formula *formula_without(Compiler *compiler, Formula *first, Formula *second);

/* A formula's cases. They may still have exclusions. */
Cases formula_cases(Compiler *compiler, Formula *formula);

/* Counts one more level of subschemas. The caller takes it off `depth` again. */
void compiler_descend(Compiler *compiler);

/* references.c */

/* What a subschema's `$ref` points to, or NULL if that is not in this document. */
json_t *reference_target(Compiler *compiler, const json_t *source);

typedef struct {
    char text[400];
} Pointer;

/* Fills a zeroed JSON pointer with the way to a subschema. False if that is not below the root. */
bool find_pointer(json_t *root, const json_t *source, Pointer *pointer);

/* keywords.c */

/* A keyword's value, or NULL. If it is there, it becomes the keyword at hand. */
json_t *keyword_value(Compiler *compiler, const json_t *source, const char *keyword);

/* The same for a keyword whose value must have this type. */
json_t *keyword_of_type(Compiler *compiler, const json_t *source, const char *keyword,
                        json_type type);

/* The same for a subschema. Without the keyword, the formula has every value. */
Formula *keyword_formula(Compiler *compiler, const json_t *source, const char *keyword);

uint32_t keyword_count(Compiler *compiler, const json_t *source, const char *keyword,
                       uint32_t absent);

Cases read_source(Compiler *compiler, json_t *source);

/* scalars.c and containers.c. A reader gives NULL if no value of its type is valid. */

const TextRule *compile_pattern(Compiler *compiler, Text pattern, MatchMode mode);
const Case *read_number(Compiler *compiler, const json_t *source, bool is_integer);
const Case *read_string(Compiler *compiler, const json_t *source);
const Case *read_array(Compiler *compiler, const json_t *source);
const Case *read_object(Compiler *compiler, const json_t *source);
Cases read_constants(Compiler *compiler, json_t *const *values, size_t count);
const Case *read_constant_container(Compiler *compiler, json_t *value);

/* The objects that have all of these keys, which are a list of strings. */
const Case *objects_with(Compiler *compiler, const json_t *keys);

/* The objects that have this key, or those that lack it. */
const Case *objects_by_key(Compiler *compiler, Text key, bool has_it);

/* cases.c */

/* The case with every value of a kind. SHAPE_WORDS has none. */
const Case *case_of_kind(const Compiler *compiler, ShapeKind kind);

Case *case_copy(Compiler *compiler, const Case *original);

/* NULL for a rule that is NULL, as for an empty list of words. */
const Case *case_of_text(Compiler *compiler, const TextRule *rule);
const Case *case_of_number(Compiler *compiler, const NumberRule *rule);
const Case *case_of_words(Compiler *compiler, Words words);

/* The words that a case of strings has, or those that it lacks. */
Words words_by_case(Compiler *compiler, Words words, const Case *strings, bool has_them);

void cases_add(Compiler *compiler, Cases *cases, const Case *added); /* Accepts NULL. */
void cases_extend(Compiler *compiler, Cases *cases, Cases added);
Cases cases_excluding(Compiler *compiler, Cases cases, Exclusion exclusion);
Cases cases_intersect(Compiler *compiler, Cases first, Cases second);
const Case *case_intersect(Compiler *compiler, const Case *first, const Case *second);

/* Both are quick, and say false where they cannot tell. */
bool cases_are_disjoint(Compiler *compiler, const Case *first, const Case *second);
bool formulas_are_disjoint(Compiler *compiler, Formula *first, Formula *second);

static inline Position array_position(const ArrayCase *array, size_t index)
{
    return array->positions[smaller(index, array->count - 1)];
}

/* What an object's case says of a key, whether or not it names that. */
Property object_property(Compiler *compiler, const ObjectCase *object, Text name);

/* Lists the properties of `object` under its own names and those of `other`. */
Property *list_properties(Compiler *compiler, const ObjectCase *object, const ObjectCase *other,
                          size_t *count);

/* A class for each pair that has keys in common, with a value that is made of both. */
KeyClasses classes_combine(Compiler *compiler, KeyClasses first, KeyClasses second,
                           Formula *(*combine)(Compiler *compiler, Formula *, Formula *));

/* subtraction.c */

/* A formula's cases, with their exclusions taken out. */
Cases formula_resolve(Compiler *compiler, Formula *formula, Reading reading);

/* What is left of some cases without the values of others. Neither have exclusions. */
Cases cases_subtract(Compiler *compiler, Cases cases, Cases removed, Reading reading);

/* link.c */

const Schema *link_schema(Compiler *compiler, Formula *root);
