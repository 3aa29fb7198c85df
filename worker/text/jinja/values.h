/*
 * Python's values, as far as a template can tell them apart.
 *
 * Only namespaces, generators and loops ever change. A function that fails gives `UNDEFINED`, never
 * NULL. Strings are valid UTF-8, and need not end in a NUL.
 */
#pragma once

#include <string.h>

#include "common/json/json.h"
#include "worker/text/jinja/writing.h"

typedef enum {
    VALUE_UNDEFINED,
    VALUE_NONE,
    VALUE_BOOLEAN,
    VALUE_INTEGER,
    VALUE_FLOAT,
    VALUE_STRING,

    /* These six kinds have `items`. The last three are the views of a mapping. */
    VALUE_LIST,
    VALUE_TUPLE,
    VALUE_RANGE,
    VALUE_KEYS,
    VALUE_VALUES,
    VALUE_PAIRS,

    VALUE_MAPPING,
    VALUE_NAMESPACE,
    VALUE_GENERATOR,
    VALUE_LOOP,
    VALUE_MACRO,
    VALUE_FUNCTION,
} ValueKind;

typedef struct Value Value;
typedef struct Loop Loop;
typedef struct Macro Macro;
typedef struct Room Room;

/* A list of values. A zeroed Items is empty. */
typedef struct {
    const Value **data;
    size_t count;
    size_t capacity;
} Items;

/* Keys and their values, in the order in which they were added. */
typedef struct {
    Items keys;
    Items values;
} Fields;

/* An iterator yields each item once. In a generator, `produce` makes them all at the first read. */
typedef struct {
    Items items;
    size_t position;
    const Value *(*produce)(const void *context);
    const void *context;
} Iterator;

struct Value {
    ValueKind kind;

    /* Markup is a string that `safe` has marked. Text that is added to it is escaped for HTML. */
    bool is_markup;

    union {
        int64_t integer; /* A boolean has 0 or 1 here. */
        Items items;
        Fields *fields;
        Iterator *iterator;
        Loop *loop;
        const Macro *macro;
        struct {
            double real;

            /*
             * A long number from the variables keeps its digits here, to print them. Otherwise this
             * is empty.
             */
            Text spelling;
        };
        struct {
            Text text;
            Room *room; /* Memory in which the string can grow without a copy, or NULL. */
        };
        struct {
            Text name;          /* The name of a function or a method. */
            const Value *owner; /* The value that a method belongs to. A function has NULL. */
        };
    };
};

extern const Value undefined_value;
extern const Value none_value;

#define UNDEFINED (&undefined_value)
#define NONE (&none_value)

/* The arguments for "%.*s" in a message. */
#define QUOTED(text) (int)smaller((text).size, 100), (text).data

/*
 * These stop the rendering and return UNDEFINED. Use `fail` where Jinja raises an error, and
 * `refuse` for a feature of Jinja that is not supported.
 */
const Value *fail(Jinja *jinja, const char *format, ...) PRINTF_LIKE(2);
const Value *refuse(Jinja *jinja, const char *format, ...) PRINTF_LIKE(2);
const Value *wrong_type(Jinja *jinja, const char *operation, const Value *value);

/* Names a value's kind for a message, such as "a list". */
const char *describe_kind(const Value *value);

const Value *make_value(Jinja *jinja, Value value);
const Value *make_boolean(bool truth);
const Value *make_integer(Jinja *jinja, int64_t number);
const Value *make_float(Jinja *jinja, double number);
const Value *make_sequence(Jinja *jinja, ValueKind kind, Items items);
const Value *make_pair(Jinja *jinja, const Value *first, const Value *second);
const Value *make_mapping(Jinja *jinja, ValueKind kind, Fields fields);
const Value *make_generator(Jinja *jinja, Iterator iterator);

/* The text is not copied, and so must last as long as the rendering. */
const Value *make_string(Jinja *jinja, Text text);
const Value *make_markup(Jinja *jinja, Text text);

/* Makes a string of a writing, keeps the trust of its bytes, and frees the writing. */
const Value *finish_string(Jinja *jinja, Writing *writing);

/* Returns a string with `tail` appended. Repeated appending takes linear time in all. */
const Value *extend_string(Jinja *jinja, const Value *string, Text tail);

/* The JSON must last as long as the rendering. */
const Value *value_of_json(Jinja *jinja, const json_t *json);

void append_item(Jinja *jinja, Items *items, const Value *item);
void append_items(Jinja *jinja, Items *items, Items more);
Items reverse_items(Jinja *jinja, Items items);

/* Appends a field. The key must not be there yet. */
void append_field(Jinja *jinja, Fields *fields, const Value *key, const Value *value);

/* Returns UNDEFINED if `index` is past the end. */
const Value *item_at(Items items, size_t index);

bool is_true(const Value *value);

/* Booleans are integers, as in Python. */
static inline bool is_integer(const Value *value)
{
    return value->kind == VALUE_INTEGER || value->kind == VALUE_BOOLEAN;
}

static inline bool is_number(const Value *value)
{
    return is_integer(value) || value->kind == VALUE_FLOAT;
}

/* An integer of over 64 bits is a float with a spelling. It can be printed and compared. */
static inline bool is_long_integer(const Value *value)
{
    return value->kind == VALUE_FLOAT && value->spelling.size > 0 &&
           strpbrk(value->spelling.data, ".eE") == NULL;
}

static inline double real_of(const Value *number)
{
    return number->kind == VALUE_FLOAT ? number->real : (double)number->integer;
}

static inline bool has_items(const Value *value)
{
    return value->kind >= VALUE_LIST && value->kind <= VALUE_PAIRS;
}

static inline bool is_view(const Value *value)
{
    return value->kind >= VALUE_KEYS && value->kind <= VALUE_PAIRS;
}

static inline bool is_list_or_tuple(const Value *value)
{
    return value->kind == VALUE_LIST || value->kind == VALUE_TUPLE;
}

bool is_iterable(const Value *value);

/* Returns a generator's own iterator, or makes one in `storage` for any other value. */
Iterator *iterate(Jinja *jinja, const Value *value, Iterator *storage);

/* Returns NULL at the end. */
const Value *next_item(Jinja *jinja, Iterator *iterator);

/* Lists the items that a loop would visit, which uses up a generator. Do not append to the list. */
Items as_items(Jinja *jinja, const Value *value);

/* Lists a mapping's (key, value) tuples, like items(). */
Items pairs_of(Jinja *jinja, const Fields *fields);
