/* The methods of mappings, lists, tuples and `loop`. None of them changes a list or a mapping. */
#include "worker/text/jinja/builtins/tables.h"

#include "worker/text/jinja/comparing.h"
#include "worker/text/jinja/loops.h"

static const Value *run_get(const Invocation *call)
{
    const Value *key = call->arguments[0];
    const Value *value =
        check_key(call->jinja, key) ? find_field(call->jinja, call->subject->fields, key) : NULL;

    return value != NULL ? value : argument_or(call, 1, NONE);
}

static const Value *run_view(const Invocation *call)
{
    const Fields *fields = call->subject->fields;
    ValueKind kind = (ValueKind)call->builtin->variant;

    return make_sequence(call->jinja, kind,
                         kind == VALUE_KEYS     ? fields->keys
                         : kind == VALUE_VALUES ? fields->values
                                                : pairs_of(call->jinja, fields));
}

static const Value *run_fromkeys(const Invocation *call)
{
    Items keys = as_items(call->jinja, call->arguments[0]);
    Fields fields = {0};

    for (size_t index = 0; index < keys.count; index++) {
        set_field(call->jinja, &fields, keys.data[index], argument_or(call, 1, NONE));
    }
    return make_mapping(call->jinja, VALUE_MAPPING, fields);
}

static const Value *run_copy(const Invocation *call)
{
    return make_value(call->jinja, *call->subject);
}

static const Value *run_count(const Invocation *call)
{
    Items items = call->subject->items;
    int64_t count = 0;

    for (size_t index = 0; index < items.count; index++) {
        count += are_equal(call->jinja, items.data[index], call->arguments[0]);
    }
    return make_integer(call->jinja, count);
}

static const Value *run_index(const Invocation *call)
{
    Items items = call->subject->items;
    int64_t count = (int64_t)items.count;
    int64_t start = integer_argument(call, 1, 0);
    int64_t stop = integer_argument(call, 2, count);

    start += start < 0 ? count : 0;
    stop += stop < 0 ? count : 0;
    for (int64_t index = start < 0 ? 0 : start; index < stop && index < count; index++) {
        if (are_equal(call->jinja, items.data[index], call->arguments[0])) {
            return make_integer(call->jinja, index);
        }
    }
    return fail(call->jinja, "'index' does not find the value");
}

static const Value *run_cycle(const Invocation *call)
{
    Items values = call->all.positional;

    if (values.count == 0 || call->all.keywords.keys.count > 0) {
        return fail(call->jinja, "'cycle' needs values, without names");
    }
    return values.data[call->subject->loop->index % values.count];
}

static const Value *run_changed(const Invocation *call)
{
    Loop *loop = call->subject->loop;
    const Value *previous = loop->last_seen;

    if (call->all.keywords.keys.count > 0) {
        return fail(call->jinja, "'changed' needs values without names");
    }
    loop->last_seen = make_sequence(call->jinja, VALUE_TUPLE, call->all.positional);
    return make_boolean(previous == NULL || !are_equal(call->jinja, previous, loop->last_seen));
}

const Builtin collection_methods[] = {
    {"get", run_get, {"key", "default"}, 1, POSITIONAL},
    {"items", run_view, .variant = VALUE_PAIRS},
    {"keys", run_view, .variant = VALUE_KEYS},
    {"values", run_view, .variant = VALUE_VALUES},
    {"fromkeys", run_fromkeys, {"iterable", "value"}, 1, POSITIONAL},
    {"copy", run_copy},
    {"count", run_count, {"value"}, 1, POSITIONAL},
    {"index", run_index, {"value", "start", "stop"}, 1, POSITIONAL},
    {"cycle", run_cycle, .traits = VARIADIC},
    {"changed", run_changed, .traits = VARIADIC},
    {0},
};
