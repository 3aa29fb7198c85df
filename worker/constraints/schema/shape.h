/*
 * A compiled schema is a list of shapes, and a value is valid if it has one of them. Every shape
 * has at least one value, and shapes may overlap. A recursive schema is a graph with cycles.
 */
#pragma once

#include "worker/constraints/numbers/number_rule.h"
#include "worker/constraints/regular/text_rule.h"
#include "worker/constraints/schema/schema.h"
#include "worker/constraints/words.h"

typedef enum {
    SHAPE_NULL,
    SHAPE_FALSE,
    SHAPE_TRUE,
    SHAPE_NUMBER,
    SHAPE_TEXT,  /* The strings of a TextRule. */
    SHAPE_WORDS, /* The strings of a list. */
    SHAPE_ARRAY,
    SHAPE_OBJECT,
} ShapeKind;

typedef struct Shape Shape;

struct Schema {
    Shape *shapes;
    size_t count; /* With none, no value is valid. */
};

/*
 * Some arrays and objects need a witness: one member, whichever it is, that keeps to a stricter
 * schema than the others. `contains` asks for that, and so does the negation of `items`.
 */
typedef struct {
    const Schema *value;
    const Schema *witness; /* NULL if the array needs none. */
} Item;

typedef struct {
    const Item *items; /* They go by position, and the last also serves all later ones. */
    size_t item_count;
    uint32_t last_witness; /* The last position at which the witness can stand. */
} ArrayShape;

/* What belongs to a key that the schema names. */
typedef struct {
    const Schema *value;
    bool is_required;
    uint32_t rank;            /* Its place in the schema, among the keys that can be written. */
    uint32_t required_before; /* How many required keys have a lower rank. */
} Member;

/* What belongs to a class of keys that the schema does not name. */
typedef struct {
    const Schema *value;
    bool is_witness;
} OtherMember;

typedef struct {
    Shape *keys; /* The first has the names, as words. Each later one has a class's text rule. */
    size_t key_count;
    Member *members;     /* One for each name. */
    OtherMember *others; /* One for each class. */

    bool keeps_order;
    uint32_t required_count;
    uint32_t name_capacity;  /* How many of the names can be written. */
    uint32_t other_capacity; /* How many other keys there are, counted up to the shape's `least`. */
} ObjectShape;

struct Shape {
    ShapeKind kind;
    const Schema *schema; /* The schema that lists this shape. A key's shape has none. */
    bool is_unique;       /* A scalar or a key must differ from the earlier ones beside it. */

    /* For arrays and objects. */
    bool needs_witness;
    uint32_t least;
    uint32_t most;

    union {
        const NumberRule *number;
        const TextRule *text;
        Words words;
        ArrayShape array;
        ObjectShape object;
    };
};

static inline JsonType type_of_shape(ShapeKind kind)
{
    static const JsonType types[] = {
        JSON_TYPE_NULL,   JSON_TYPE_BOOLEAN, JSON_TYPE_BOOLEAN, JSON_TYPE_NUMBER,
        JSON_TYPE_STRING, JSON_TYPE_STRING,  JSON_TYPE_ARRAY,   JSON_TYPE_OBJECT,
    };
    return types[kind];
}

static inline const Item *array_item(const ArrayShape *array, size_t position)
{
    return &array->items[smaller(position, array->item_count - 1)];
}

/* The schema of a member with this key, or NULL if no value of the shape has one. */
const Schema *object_member(const Shape *shape, Text key);
