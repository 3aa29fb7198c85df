/*
 * The `loop` variable. As in Jinja, an item meets the loop's condition only when it is needed, so
 * the condition sees what earlier rounds did to a namespace.
 */
#pragma once

#include "worker/text/jinja/values.h"

struct Loop {
    Iterator *source;
    Iterator storage;
    Items admitted; /* Those from the source that have passed so far. */
    size_t index;
    size_t depth;           /* Of recursion, from 0. */
    const Value *last_seen; /* By `loop.changed`; NULL at first. */

    /* NULL for a loop without a condition. */
    bool (*admits)(Jinja *jinja, const Loop *loop, const Value *item);

    /* For the interpreter. */
    const struct Node *node;
    const struct Scope *scope;
};

/* NULL past the end. */
const Value *loop_item(Jinja *jinja, Loop *loop, size_t index);

size_t loop_length(Jinja *jinja, Loop *loop);

/* NULL if there is no such attribute. */
const Value *loop_attribute(Jinja *jinja, Loop *loop, Text name);
