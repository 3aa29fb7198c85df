#include "worker/text/jinja/access.h"

#include <string.h>

#include "common/characters.h"
#include "worker/text/jinja/comparing.h"
#include "worker/text/jinja/loops.h"

/* Lists all of Python's methods, since even an unsupported one is defined, and hides a key. */
static const char *methods_of(const Value *subject)
{
    switch (subject->kind) {
    case VALUE_MAPPING:
        return "get items keys values copy fromkeys";
    case VALUE_STRING:
        return "split startswith endswith strip lstrip rstrip replace capitalize casefold center "
               "count encode expandtabs find format format_map index isalnum isalpha isascii "
               "isdecimal isdigit isidentifier islower isnumeric isprintable isspace istitle "
               "isupper join ljust lower maketrans partition removeprefix removesuffix rfind "
               "rindex rjust rpartition rsplit splitlines swapcase title translate upper zfill";
    case VALUE_LIST:
        return "copy count index";
    case VALUE_TUPLE:
    case VALUE_RANGE:
        return "count index";
    case VALUE_LOOP:
        return "cycle changed";
    case VALUE_FUNCTION:
        return subject->owner == NULL && is_spelled(subject->name, "dict") ? "fromkeys" : "";
    default:
        return "";
    }
}

static const char *unsupported_attributes_of(const Value *subject)
{
    switch (subject->kind) {
    case VALUE_BOOLEAN:
    case VALUE_INTEGER:
    case VALUE_FLOAT:
        return "real imag numerator denominator conjugate as_integer_ratio bit_count bit_length "
               "from_bytes to_bytes is_integer hex fromhex";
    case VALUE_STRING:
        return subject->is_markup ? "escape unescape striptags" : "";
    case VALUE_RANGE:
        return "start stop step";
    case VALUE_KEYS:
    case VALUE_VALUES:
    case VALUE_PAIRS:
        return "isdisjoint mapping";
    case VALUE_GENERATOR:
        return "close send throw";
    case VALUE_MACRO:
        return "name arguments catch_kwargs catch_varargs caller explicit_caller";
    default:
        return "";
    }
}

bool is_mutating_method(ValueKind kind, Text name)
{
    return (kind == VALUE_MAPPING && is_among(name, "clear pop popitem setdefault update")) ||
           (kind == VALUE_LIST &&
            is_among(name, "append clear extend insert pop remove reverse sort"));
}

const Value *find_attribute(Jinja *jinja, const Value *subject, const Value *name)
{
    Text text = name->text;

    if (subject->kind == VALUE_UNDEFINED) {
        return fail(jinja, "an undefined value has no '%.*s'", QUOTED(text));
    }
    if (subject->kind == VALUE_NAMESPACE) {
        return find_field(jinja, subject->fields, name);
    }

    spend(jinja, strlen(methods_of(subject)) / 2);
    if (is_among(text, methods_of(subject))) {
        return make_value(jinja, (Value){VALUE_FUNCTION, .name = text, .owner = subject});
    }
    if (is_among(text, unsupported_attributes_of(subject))) {
        return refuse(jinja, "the attribute '%.*s' of %s", QUOTED(text), describe_kind(subject));
    }
    if (is_mutating_method(subject->kind, text)) {
        return UNDEFINED;
    }
    return subject->kind == VALUE_LOOP ? loop_attribute(jinja, subject->loop, text) : NULL;
}

const Value *get_attribute(Jinja *jinja, const Value *subject, const Value *name)
{
    const Value *value = find_attribute(jinja, subject, name);

    if (value == NULL && subject->kind == VALUE_MAPPING) {
        value = find_field(jinja, subject->fields, name);
    }
    return value != NULL ? value : UNDEFINED;
}

void set_attribute(Jinja *jinja, const Value *namespace, const Value *name, const Value *value)
{
    if (name->kind == VALUE_STRING && name->text.size > 0 && name->text.data[0] == '_') {
        fail(jinja, "a namespace cannot have '%.*s', which starts with an underscore",
             QUOTED(name->text));
    }
    set_field(jinja, namespace->fields, name, value);
}

size_t length_of(Jinja *jinja, const Value *value)
{
    if (has_items(value)) {
        return value->items.count;
    }

    switch (value->kind) {
    case VALUE_UNDEFINED:
        return 0;
    case VALUE_STRING:
        return spend(jinja, value->text.size) ? count_characters(value->text) : 0;
    case VALUE_MAPPING:
        return value->fields->keys.count;
    case VALUE_LOOP:
        return loop_length(jinja, value->loop);
    default:
        wrong_type(jinja, "length", value);
        return 0;
    }
}

static bool has_indices(const Value *value)
{
    return value->kind == VALUE_STRING || (has_items(value) && !is_view(value));
}

/* A part of markup is markup. */
static const Value *part_of(Jinja *jinja, const Value *string, Text part)
{
    return string->is_markup ? make_markup(jinja, part) : make_string(jinja, part);
}

static const Value *substring(Jinja *jinja, const Value *string, int64_t start, int64_t count)
{
    Text rest = skip_characters(string->text, (size_t)start);

    return part_of(jinja, string, first_characters(rest, count > 0 ? (size_t)count : 0));
}

static const Value *find_by_index(Jinja *jinja, const Value *subject, int64_t index)
{
    int64_t length = (int64_t)length_of(jinja, subject);

    index += index < 0 ? length : 0;
    if (index < 0 || index >= length) {
        return NULL;
    }
    return has_items(subject) ? subject->items.data[index] : substring(jinja, subject, index, 1);
}

const Value *get_item(Jinja *jinja, const Value *subject, const Value *key)
{
    const Value *value = NULL;

    if (subject->kind == VALUE_MAPPING) {
        value = find_field(jinja, subject->fields, key);
    } else if (has_indices(subject) && is_integer(key)) {
        value = find_by_index(jinja, subject, key->integer);
    }

    if (value == NULL && key->kind == VALUE_STRING) {
        value = find_attribute(jinja, subject, key);
    } else if (subject->kind == VALUE_UNDEFINED) {
        wrong_type(jinja, "[]", subject);
    }
    return value != NULL ? value : UNDEFINED;
}

/* Clamps a slice's bound as Python does. With a negative step, it is from -1 to the last index. */
static int64_t place_bound(const Value *bound, int64_t length, bool is_backwards, bool is_start)
{
    int64_t lowest = is_backwards ? -1 : 0;
    int64_t highest = length + lowest;

    if (bound->kind == VALUE_NONE) {
        return is_start != is_backwards ? lowest : highest;
    }

    int64_t index = bound->integer + (bound->integer < 0 ? length : 0);
    return index < lowest ? lowest : index > highest ? highest : index;
}

static const Value *join_characters(Jinja *jinja, const Value *string, Items characters)
{
    Writing joined = {0};

    for (size_t index = 0; index < characters.count; index++) {
        append_text(jinja, &joined, characters.data[index]->text);
    }

    const Value *result = finish_string(jinja, &joined);
    return is_running(jinja) ? part_of(jinja, string, result->text) : UNDEFINED;
}

const Value *get_slice(Jinja *jinja, const Value *subject, const Value *start, const Value *stop,
                       const Value *step)
{
    const Value *const bounds[] = {start, stop, step};

    for (size_t index = 0; index < COUNT_OF(bounds); index++) {
        if (!is_integer(bounds[index]) && bounds[index]->kind != VALUE_NONE) {
            return wrong_type(jinja, "[:]", bounds[index]);
        }
    }
    if (!has_indices(subject)) {
        return wrong_type(jinja, "[:]", subject);
    }

    int64_t stride = step->kind == VALUE_NONE ? 1 : step->integer;
    int64_t length = (int64_t)length_of(jinja, subject);
    int64_t next = place_bound(start, length, stride < 0, true);
    int64_t end = place_bound(stop, length, stride < 0, false);
    if (stride == 0) {
        return fail(jinja, "the step of a slice is zero");
    }
    if (stride == 1 && subject->kind == VALUE_STRING) {
        return substring(jinja, subject, next, end - next);
    }
    if (stride == 1 && next < end) {
        Items part = {subject->items.data + next, (size_t)(end - next)};
        return make_sequence(jinja, subject->kind, part);
    }

    Items all = as_items(jinja, subject);
    Items chosen = {0};
    while ((stride > 0 ? next < end : next > end) && is_running(jinja)) {
        append_item(jinja, &chosen, item_at(all, (size_t)next));
        if (__builtin_add_overflow(next, stride, &next)) {
            break;
        }
    }
    return subject->kind == VALUE_STRING ? join_characters(jinja, subject, chosen)
                                         : make_sequence(jinja, subject->kind, chosen);
}
