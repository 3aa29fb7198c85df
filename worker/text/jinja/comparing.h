/* Python's equality and order, and what rests on them: sorting, and the keys of a mapping. */
#pragma once

#include "worker/text/jinja/values.h"

typedef enum {
    ORDER_LESS,
    ORDER_EQUAL,
    ORDER_GREATER,
    ORDER_NONE, /* A NaN has no order. This is also the result after a failure. */
} Order;

bool are_equal(Jinja *jinja, const Value *first, const Value *second);

/* Fails for values that have no order, such as a string and a number. */
Order order_of(Jinja *jinja, const Value *first, const Value *second);

/* Returns the index of the first item that equals `wanted`, or `items.count` if none does. */
size_t find_item(Jinja *jinja, Items items, const Value *wanted);

/* Sorts the items by their keys, one key for each item. The sort is stable. */
Items sort_items(Jinja *jinja, Items items, Items keys, bool is_reversed);

/* Both return whether a value can be a mapping's key. check_key also fails the rendering if not. */
bool is_hashable(Jinja *jinja, const Value *value);
bool check_key(Jinja *jinja, const Value *key);

/* Returns the value under `key`, or NULL if there is none. */
const Value *find_field(Jinja *jinja, const Fields *fields, const Value *key);
void set_field(Jinja *jinja, Fields *fields, const Value *key, const Value *value);
