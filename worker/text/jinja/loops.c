#include "worker/text/jinja/loops.h"

#include "common/characters.h"

const Value *loop_item(Jinja *jinja, Loop *loop, size_t index)
{
    while (index >= loop->admitted.count) {
        const Value *item = next_item(jinja, loop->source);

        if (item == NULL) {
            return NULL;
        }
        if (loop->admits == NULL || loop->admits(jinja, loop, item)) {
            append_item(jinja, &loop->admitted, item);
        }
    }
    return loop->admitted.data[index];
}

size_t loop_length(Jinja *jinja, Loop *loop)
{
    loop_item(jinja, loop, SIZE_MAX);
    return loop->admitted.count;
}

/* A name that ends in "0", such as `index0`, counts from 0. The others count from 1. */
static const Value *count_from(Jinja *jinja, Text name, size_t count)
{
    return make_integer(jinja, (int64_t)count + (name.data[name.size - 1] != '0'));
}

const Value *loop_attribute(Jinja *jinja, Loop *loop, Text name)
{
    if (is_among(name, "index0 index")) {
        return count_from(jinja, name, loop->index);
    }
    if (is_spelled(name, "first")) {
        return make_boolean(loop->index == 0);
    }
    if (is_spelled(name, "last")) {
        return make_boolean(loop_item(jinja, loop, loop->index + 1) == NULL);
    }
    if (is_spelled(name, "previtem")) {
        return item_at(loop->admitted, loop->index - 1);
    }
    if (is_spelled(name, "nextitem")) {
        return loop_item(jinja, loop, loop->index + 1);
    }
    if (is_spelled(name, "length")) {
        return make_integer(jinja, (int64_t)loop_length(jinja, loop));
    }
    if (is_among(name, "revindex0 revindex")) {
        return count_from(jinja, name, loop_length(jinja, loop) - loop->index - 1);
    }
    return is_among(name, "depth0 depth") ? count_from(jinja, name, loop->depth) : NULL;
}
