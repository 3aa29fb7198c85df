/*
 * The `loop` variable. As in Jinja, the loop's `if` is tested on an item only when that item is
 * needed, so the condition sees what earlier iterations did to a namespace.
 */
#pragma once

#include "worker/text/jinja/values.h"

struct Loop {
    Iterator *source;
    Iterator storage;
    Items admitted; /* The items that have passed the loop's condition so far. */
    size_t index;
    size_t depth;           /* The depth of a recursive loop, from 0. */
    const Value *last_seen; /* The last arguments of `loop.changed`, or NULL. */

    /* Tests the loop's condition on an item. It is NULL if the loop has no condition. */
    bool (*admits)(Jinja *jinja, const Loop *loop, const Value *item);

    /* Only the interpreter uses the loop's node, and the scope around it. */
    const struct Node *node;
    const struct Scope *scope;
};

/* Returns the item at `index` among those that pass the condition, or NULL past the end. */
const Value *loop_item(Jinja *jinja, Loop *loop, size_t index);

size_t loop_length(Jinja *jinja, Loop *loop);

/* Returns an attribute such as `loop.index`, or NULL if there is no such attribute. */
const Value *loop_attribute(Jinja *jinja, Loop *loop, Text name);
