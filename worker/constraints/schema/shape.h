/*
 * Defines a compiled schema, which is a list of shapes. A shape is a set of values of one type, and
 * a value is valid if it is in some shape. No shape is empty, and shapes may overlap. A recursive
 * schema is a graph with cycles.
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
    size_t count; /* A schema with no shapes has no valid value. */
};

/*
 * The schemas for one position of an array.
 *
 * Some arrays and objects need a witness: one member, at any place, that fits a stricter schema
 * than the others. `contains` asks for a witness, and so does the negation of `items`.
 */
typedef struct {
    const Schema *value;
    const Schema *witness; /* The schema of a witness here, or NULL if the array needs none. */
} Item;

typedef struct {
    const Item *items; /* Indexed by position. The last item also stands for all later positions. */
    size_t item_count;
    uint32_t last_witness; /* The last position at which the witness can stand. */
} ArrayShape;

/* The rules for a key that the schema names. */
typedef struct {
    const Schema *value;
    bool is_required;
    /* The key's place in the schema, among the keys that can be written. */
    uint32_t rank;
    uint32_t required_before; /* How many required keys have a lower rank. */
} Member;

/* The rules for a class of keys that the schema does not name, as in `patternProperties`. */
typedef struct {
    const Schema *value;
    bool is_witness;
} OtherMember;

typedef struct {
    /*
     * keys[0] lists the named keys as words. Each later shape has the text rule of a class of keys.
     */
    Shape *keys;
    size_t key_count;
    Member *members;     /* members[i] belongs to word i of keys[0]. */
    OtherMember *others; /* others[i] belongs to keys[i + 1]. */

    bool keeps_order;
    uint32_t required_count;
    uint32_t name_capacity; /* How many of the names can be written. */
    /* How many unnamed keys can be written, capped at the shape's `least`. */
    uint32_t other_capacity;
} ObjectShape;

struct Shape {
    ShapeKind kind;
    const Schema *schema; /* The schema that lists this shape. A key's shape has none. */
    /* A scalar or a key must differ from the earlier ones in its container. */
    bool is_unique;

    /* Only arrays and objects use these fields. `least` and `most` bound their member count. */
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

/* Returns the schema of the member with this key, or NULL if the shape allows no such key. */
const Schema *object_member(const Shape *shape, Text key);
