/* The filters for lists, mappings and whatever else a loop can visit. */
#include <string.h>

#include "common/characters.h"
#include "worker/text/jinja/access.h"
#include "worker/text/jinja/builtins/tables.h"
#include "worker/text/jinja/comparing.h"
#include "worker/text/jinja/letter_case.h"
#include "worker/text/jinja/numbers.h"
#include "worker/text/jinja/operators.h"
#include "worker/text/jinja/printing.h"

/* The variants of `select`. */
enum {
    REJECTS = 1,
    BY_ATTRIBUTE = 2,
};

static Items split_at(Jinja *jinja, Text text, char separator)
{
    Items pieces = {0};

    for (bool has_more = true; has_more && spend(jinja, text.size);) {
        const char *end = memchr(text.data, separator, text.size);
        size_t size = end != NULL ? (size_t)(end - text.data) : text.size;

        append_item(jinja, &pieces, make_string(jinja, (Text){text.data, size}));
        has_more = end != NULL;
        text = text_after(text, size + has_more);
    }
    return pieces;
}

/* Splits an `attribute` argument into subscripts: 'calls.0.name' has three. */
static Items path_of(Jinja *jinja, const Value *attribute)
{
    Items path = {0};

    if (attribute->kind != VALUE_STRING) {
        if (attribute->kind != VALUE_NONE) {
            append_item(jinja, &path, attribute);
        }
        return path;
    }

    path = split_at(jinja, attribute->text, '.');
    for (size_t index = 0; index < path.count && is_running(jinja); index++) {
        Text part = path.data[index]->text;

        if (span_digits(part, 10) == part.size && memchr(part.data, '_', part.size) == NULL) {
            const Value *number = parse_integer(jinja, part, 10);
            path.data[index] = number != NULL ? number : path.data[index];
        }
    }
    return path;
}

/* Applies a path's subscripts. `fallback`, unless it is none, replaces any undefined result. */
static const Value *follow(Jinja *jinja, const Value *item, Items path, const Value *fallback)
{
    for (size_t index = 0; index < path.count && spend(jinja, STEP_COST); index++) {
        item = get_item(jinja, item, path.data[index]);
        if (item->kind == VALUE_UNDEFINED && fallback->kind != VALUE_NONE) {
            item = fallback;
        }
    }
    return item;
}

static Items pluck(Jinja *jinja, Items items, const Value *attribute, const Value *fallback)
{
    Items path = path_of(jinja, attribute);
    Items plucked = {0};

    for (size_t index = 0; index < items.count && is_running(jinja); index++) {
        append_item(jinja, &plucked, follow(jinja, items.data[index], path, fallback));
    }
    return plucked;
}

/* Returns the keys that the items are compared by. */
static Items keys_of(Jinja *jinja, Items items, const Value *attribute, bool is_case_sensitive)
{
    Items keys = pluck(jinja, items, attribute, NONE);

    for (size_t index = 0; index < keys.count && !is_case_sensitive; index++) {
        if (keys.data[index]->kind == VALUE_STRING) {
            keys.data[index] = change_case(jinja, keys.data[index]->text, CASE_LOWER);
        }
    }
    return keys;
}

static Items subject_items(const Invocation *call)
{
    return as_items(call->jinja, call->subject);
}

static const Value *run_length(const Invocation *call)
{
    return make_integer(call->jinja, (int64_t)length_of(call->jinja, call->subject));
}

static const Value *run_default(const Invocation *call)
{
    const Value *subject = call->subject;

    if (subject->kind != VALUE_UNDEFINED && (is_true(subject) || !flag_argument(call, 1))) {
        return subject;
    }
    return argument_or(call, 0, as_string(call->jinja, UNDEFINED));
}

static const Value *run_list(const Invocation *call)
{
    return make_sequence(call->jinja, VALUE_LIST, subject_items(call));
}

static const Value *run_first(const Invocation *call)
{
    Iterator storage;

    if (call->subject->kind == VALUE_STRING && is_true(call->subject)) {
        return make_string(call->jinja, first_characters(call->subject->text, 1));
    }

    const Value *item = next_item(call->jinja, iterate(call->jinja, call->subject, &storage));
    return item != NULL ? item : UNDEFINED;
}

static const Value *run_last(const Invocation *call)
{
    if (call->subject->kind == VALUE_GENERATOR) {
        return wrong_type(call->jinja, "last", call->subject);
    }
    if (call->subject->kind == VALUE_STRING) {
        return get_item(call->jinja, call->subject, make_integer(call->jinja, -1));
    }

    Items items = subject_items(call);
    return item_at(items, items.count - 1);
}

/* A string gives a string, a generator a list, and anything else a generator. */
static const Value *run_reverse(const Invocation *call)
{
    Jinja *jinja = call->jinja;

    if (call->subject->kind == VALUE_STRING) {
        return get_slice(jinja, call->subject, NONE, NONE, make_integer(jinja, -1));
    }

    Items reversed = reverse_items(jinja, subject_items(call));
    return call->subject->kind == VALUE_GENERATOR
               ? make_sequence(jinja, VALUE_LIST, reversed)
               : make_generator(jinja, (Iterator){.items = reversed});
}

static const Value *run_join(const Invocation *call)
{
    Jinja *jinja = call->jinja;
    Text separator = as_text(jinja, argument_or(call, 0, UNDEFINED));
    Items items = pluck(jinja, subject_items(call), argument_or(call, 1, NONE), NONE);
    Writing joined = {0};

    for (size_t index = 0; index < items.count && spend(jinja, STEP_COST); index++) {
        append_text(jinja, &joined, index > 0 ? separator : text_of(""));
        append_text(jinja, &joined, as_text(jinja, items.data[index]));
    }
    return finish_string(jinja, &joined);
}

static Items subject_pairs(const Invocation *call)
{
    if (call->subject->kind != VALUE_MAPPING) {
        wrong_type(call->jinja, call->builtin->name, call->subject);
        return (Items){0};
    }
    return pairs_of(call->jinja, call->subject->fields);
}

static const Value *run_items(const Invocation *call)
{
    return call->subject->kind == VALUE_UNDEFINED
               ? UNDEFINED
               : make_sequence(call->jinja, VALUE_LIST, subject_pairs(call));
}

static const Value *run_attr(const Invocation *call)
{
    const Value *name = call->arguments[0];
    const Value *value = name->kind == VALUE_STRING
                             ? find_attribute(call->jinja, call->subject, name)
                             : wrong_type(call->jinja, "attr", name);

    return value != NULL ? value : UNDEFINED;
}

/* Calls the filter or test that the argument at `index` names, with the arguments after that. */
static const Value *call_named(const Invocation *call, BuiltinKind kind, size_t index,
                               const Value *item)
{
    Jinja *jinja = call->jinja;
    Items all = call->all.positional;
    Text name = as_text(jinja, all.data[index]);
    const Builtin *builtin = find_builtin(jinja, kind, name);
    Arguments rest = {{all.data + index + 1, all.count - index - 1}, call->all.keywords};

    return builtin != NULL ? call_builtin(jinja, builtin, item, &rest)
                           : report_missing_builtin(jinja, kind, name);
}

/* For `select` and `map`, whatever is false is an empty list. */
static Items items_if_true(const Invocation *call)
{
    return is_true(call->subject) ? subject_items(call) : (Items){0};
}

static const Value *run_select(const Invocation *call)
{
    Jinja *jinja = call->jinja;
    size_t test_index = (call->builtin->variant & BY_ATTRIBUTE) != 0 ? 1 : 0;
    bool rejects = (call->builtin->variant & REJECTS) != 0;
    bool has_test = call->all.positional.count > test_index;
    Items items = items_if_true(call);
    Items selected = {0};

    if (is_true(call->subject) && call->all.positional.count < test_index) {
        return fail(jinja, "'%s' needs an attribute", call->builtin->name);
    }

    Items tested =
        pluck(jinja, items, test_index > 0 ? item_at(call->all.positional, 0) : NONE, NONE);
    for (size_t index = 0; index < tested.count && is_running(jinja); index++) {
        const Value *value = tested.data[index];

        if (is_true(has_test ? call_named(call, BUILTIN_TEST, test_index, value) : value) !=
            rejects) {
            append_item(jinja, &selected, item_at(items, index));
        }
    }
    return make_sequence(jinja, VALUE_LIST, selected);
}

static const Value *run_map_attribute(const Invocation *call)
{
    Items items =
        pluck(call->jinja, subject_items(call), call->arguments[0], argument_or(call, 1, NONE));

    return make_sequence(call->jinja, VALUE_LIST, items);
}

static const Value *run_map(const Invocation *call)
{
    static const Builtin by_attribute = {"map", run_map_attribute, {"attribute", "default"}, 1};
    Jinja *jinja = call->jinja;
    Items mapped = {0};

    if (is_true(call->subject) && call->all.positional.count == 0) {
        return call_builtin(jinja, &by_attribute, call->subject, &call->all);
    }

    Items items = items_if_true(call);
    for (size_t index = 0; index < items.count && is_running(jinja); index++) {
        append_item(jinja, &mapped, call_named(call, BUILTIN_FILTER, 0, items.data[index]));
    }
    return make_sequence(jinja, VALUE_LIST, mapped);
}

/* `attribute` may name several, with commas between them, so each sort key is a list. */
static const Value *run_sort(const Invocation *call)
{
    Jinja *jinja = call->jinja;
    const Value *attribute = argument_or(call, 2, NONE);
    Items attributes = attribute->kind == VALUE_STRING ? split_at(jinja, attribute->text, ',')
                                                       : (Items){&attribute, 1};
    Items items = subject_items(call);
    Items *rows = reserve(jinja, items.count * sizeof *rows);
    bool is_reversed = integer_argument(call, 0, 0) != 0;
    Items keys = {0};

    for (size_t column = 0; column < attributes.count && is_running(jinja); column++) {
        Items values = keys_of(jinja, items, attributes.data[column], flag_argument(call, 1));

        for (size_t index = 0; index < values.count && rows != NULL; index++) {
            append_item(jinja, &rows[index], values.data[index]);
        }
    }
    for (size_t index = 0; index < items.count && rows != NULL; index++) {
        append_item(jinja, &keys, make_sequence(jinja, VALUE_LIST, rows[index]));
    }
    return make_sequence(jinja, VALUE_LIST, sort_items(jinja, items, keys, is_reversed));
}

static const Value *run_dictsort(const Invocation *call)
{
    Jinja *jinja = call->jinja;
    Text by = string_argument(call, 1, "key");

    if (!is_among(by, "key value")) {
        return fail(jinja, "'dictsort' sorts by key or by value");
    }

    Items pairs = subject_pairs(call);
    const Value *position = make_integer(jinja, is_spelled(by, "value"));
    Items keys = keys_of(jinja, pairs, position, flag_argument(call, 0));
    bool is_reversed = integer_argument(call, 2, 0) != 0;
    return make_sequence(jinja, VALUE_LIST, sort_items(jinja, pairs, keys, is_reversed));
}

static const Value *run_unique(const Invocation *call)
{
    Jinja *jinja = call->jinja;
    Items items = subject_items(call);
    Items keys = keys_of(jinja, items, argument_or(call, 1, NONE), flag_argument(call, 0));
    Fields firsts = {0};

    for (size_t index = 0; index < keys.count && check_key(jinja, keys.data[index]); index++) {
        if (find_field(jinja, &firsts, keys.data[index]) == NULL) {
            append_field(jinja, &firsts, keys.data[index], items.data[index]);
        }
    }
    return make_sequence(jinja, VALUE_LIST, firsts.values);
}

static const Value *run_extreme(const Invocation *call)
{
    Jinja *jinja = call->jinja;
    Items items = subject_items(call);
    Items keys = keys_of(jinja, items, argument_or(call, 1, NONE), flag_argument(call, 0));
    size_t best = 0;

    for (size_t index = 1; index < keys.count; index++) {
        if (order_of(jinja, keys.data[index], keys.data[best]) == (Order)call->builtin->variant) {
            best = index;
        }
    }
    return item_at(items, best);
}

static const Value *run_sum(const Invocation *call)
{
    Jinja *jinja = call->jinja;
    Items items = pluck(jinja, subject_items(call), argument_or(call, 0, NONE), NONE);
    const Value *sum = argument_or(call, 1, make_integer(jinja, 0));

    if (sum->kind == VALUE_STRING) {
        return wrong_type(jinja, "sum", sum);
    }
    for (size_t index = 0; index < items.count && is_running(jinja); index++) {
        sum = apply_operator(jinja, OPERATOR_ADD, sum, items.data[index]);
    }
    return sum;
}

static const Value *run_batch(const Invocation *call)
{
    Jinja *jinja = call->jinja;
    Items items = subject_items(call);
    const Value *size = call->arguments[0];
    Items batches = {0};

    if (!is_integer(size) || size->integer < 1) {
        return refuse(jinja, "a 'batch' whose size is no positive integer");
    }

    for (size_t index = 0; index < items.count && is_running(jinja);) {
        Items batch = {0};

        for (; batch.count < (size_t)size->integer && (index < items.count || is_given(call, 1)) &&
               is_running(jinja);
             index++) {
            append_item(jinja, &batch,
                        index < items.count ? items.data[index] : call->arguments[1]);
        }
        append_item(jinja, &batches, make_sequence(jinja, VALUE_LIST, batch));
    }
    return make_sequence(jinja, VALUE_LIST, batches);
}

const Builtin sequence_filters[] = {
    {"length", run_length},
    {"count", run_length},
    {"default", run_default, {"default_value", "boolean"}},
    {"d", run_default, {"default_value", "boolean"}},
    {"list", run_list},
    {"first", run_first},
    {"last", run_last},
    {"reverse", run_reverse},
    {"join", run_join, {"d", "attribute"}},
    {"items", run_items, .traits = LAZY},
    {"attr", run_attr, {"name"}, 1},
    {"select", run_select, .traits = VARIADIC | LAZY},
    {"reject", run_select, .traits = VARIADIC | LAZY, .variant = REJECTS},
    {"selectattr", run_select, .traits = VARIADIC | LAZY, .variant = BY_ATTRIBUTE},
    {"rejectattr", run_select, .traits = VARIADIC | LAZY, .variant = REJECTS | BY_ATTRIBUTE},
    {"map", run_map, .traits = VARIADIC | LAZY},
    {"sort", run_sort, {"reverse", "case_sensitive", "attribute"}},
    {"dictsort", run_dictsort, {"case_sensitive", "by", "reverse"}},
    {"unique", run_unique, {"case_sensitive", "attribute"}, 0, LAZY},
    {"min", run_extreme, {"case_sensitive", "attribute"}, .variant = ORDER_LESS},
    {"max", run_extreme, {"case_sensitive", "attribute"}, .variant = ORDER_GREATER},
    {"sum", run_sum, {"attribute", "start"}},
    {"batch", run_batch, {"linecount", "fill_with"}, 1, LAZY},
    {0},
};
