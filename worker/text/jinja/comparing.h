/* Python's equality and order, and what rests on them: sorting, and the keys of a mapping. */
#pragma once

#include "worker/text/jinja/values.h"

typedef enum {
    ORDER_LESS,
    ORDER_EQUAL,
    ORDER_GREATER,
    ORDER_NONE, /* With a NaN, or after a failure. */
} Order;

bool are_equal(Jinja *jinja, const Value *first, const Value *second);

/* Fails for values that have no order, such as a string and a number. */
Order order_of(Jinja *jinja, const Value *first, const Value *second);

/* The index of the first item that equals `wanted`, or their count. */
size_t find_item(Jinja *jinja, Items items, const Value *wanted);

/* The items in the order of their keys, which are as many. Equal ones keep their order. */
Items sort_items(Jinja *jinja, Items items, Items keys, bool is_reversed);

/* Whether it can be a key. The second fails if not. */
bool is_hashable(Jinja *jinja, const Value *value);
bool check_key(Jinja *jinja, const Value *key);

/* NULL if there is no such field. */
const Value *find_field(Jinja *jinja, const Fields *fields, const Value *key);
void set_field(Jinja *jinja, Fields *fields, const Value *key, const Value *value);
