/* The global functions: Jinja's, and the two that transformers adds. */
#include <string.h>
#include <time.h>

#include "worker/text/jinja/access.h"
#include "worker/text/jinja/builtins/tables.h"
#include "worker/text/jinja/comparing.h"
#include "worker/text/jinja/printing.h"

enum {
    MAX_RANGE = 100000, /* As in Jinja's sandbox. */
    MAX_DATE_FORMAT_SIZE = 256,
};

static const Value *run_range(const Invocation *call)
{
    Jinja *jinja = call->jinja;
    bool has_start = call->arguments[1] != NULL;
    int64_t next = has_start ? integer_argument(call, 0, 0) : 0;
    int64_t stop = integer_argument(call, has_start ? 1 : 0, 0);
    int64_t step = integer_argument(call, 2, 1);
    Items items = {0};

    if (step == 0) {
        return fail(jinja, "the step of 'range' is zero");
    }

    while ((step > 0 ? next < stop : next > stop) && is_running(jinja)) {
        if (items.count == MAX_RANGE) {
            stop_rendering(jinja, STATUS_RESOURCE_EXHAUSTED,
                           "a range is longer than the limit allows");
        }
        append_item(jinja, &items, make_integer(jinja, next));
        if (__builtin_add_overflow(next, step, &next)) {
            break;
        }
    }
    return make_sequence(jinja, VALUE_RANGE, items);
}

static void put(Jinja *jinja, const Value *mapping, const Value *key, const Value *value)
{
    if (mapping->kind == VALUE_NAMESPACE) {
        set_attribute(jinja, mapping, key, value);
    } else {
        set_field(jinja, mapping->fields, key, value);
    }
}

static void put_pairs(Jinja *jinja, const Value *mapping, Items pairs)
{
    for (size_t index = 0; index < pairs.count && is_running(jinja); index++) {
        Items pair = as_items(jinja, pairs.data[index]);

        if (pair.count == 2) {
            put(jinja, mapping, pair.data[0], pair.data[1]);
        } else {
            fail(jinja, "a mapping is made of pairs, not of %zu values each", pair.count);
        }
    }
}

/* dict and namespace take a mapping or a list of pairs, and then keywords. */
static const Value *run_mapping(const Invocation *call)
{
    Jinja *jinja = call->jinja;
    const Value *mapping = make_mapping(jinja, (ValueKind)call->builtin->variant, (Fields){0});
    const Value *source = item_at(call->all.positional, 0);

    if (call->all.positional.count > 1) {
        return fail(jinja, "'%s' is given too many arguments", call->builtin->name);
    }
    if (call->all.positional.count == 1 && source->kind == VALUE_UNDEFINED) {
        return wrong_type(jinja, call->builtin->name, source);
    }

    put_pairs(jinja, mapping,
              source->kind == VALUE_MAPPING ? pairs_of(jinja, source->fields)
                                            : as_items(jinja, source));
    put_pairs(jinja, mapping, pairs_of(jinja, &call->all.keywords));
    return mapping;
}

static const Value *run_raise_exception(const Invocation *call)
{
    Text message = as_text(call->jinja, call->arguments[0]);

    return fail(call->jinja, "%.*s", (int)smaller(message.size, STATUS_MESSAGE_SIZE), message.data);
}

/* Python's time has no zone, so it takes %z and %Z out before C sees the format. */
static void prepare_date_format(Jinja *jinja, Text source, char *format)
{
    if (source.size >= MAX_DATE_FORMAT_SIZE || memchr(source.data, '\0', source.size) != NULL) {
        refuse(jinja, "a date's format that is this long, or has a NUL");
        return;
    }

    for (size_t offset = 0; offset < source.size;) {
        size_t size = source.data[offset] == '%' && offset + 1 < source.size ? 2 : 1;
        int letter = size == 2 ? source.data[offset + 1] : '\0';

        if (letter == 'f' || letter == ':') {
            refuse(jinja, "'%%%c' in a date's format", letter);
        } else if (letter != 'z' && letter != 'Z') {
            format = mempcpy(format, source.data + offset, size);
        }
        offset += size;
    }
}

static const Value *run_strftime_now(const Invocation *call)
{
    char format[MAX_DATE_FORMAT_SIZE] = "";
    size_t capacity = 16 * (size_t)MAX_DATE_FORMAT_SIZE;
    time_t now = time(NULL);
    struct tm parts;

    prepare_date_format(call->jinja, string_argument(call, 0, ""), format);
    char *text = reserve(call->jinja, capacity);
    if (text == NULL) {
        return UNDEFINED;
    }

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wformat-nonliteral"
    size_t size = strftime(text, capacity, format, localtime_r(&now, &parts));
#pragma GCC diagnostic pop

    return make_string(call->jinja, (Text){text, size});
}

const Builtin functions[] = {
    {"namespace", run_mapping, .traits = VARIADIC, .variant = VALUE_NAMESPACE},
    {"dict", run_mapping, .traits = VARIADIC, .variant = VALUE_MAPPING},
    {"range", run_range, {"start", "stop", "step"}, 1, POSITIONAL},
    {"raise_exception", run_raise_exception, {"message"}, 1},
    {"strftime_now", run_strftime_now, {"format"}, 1},
    {0},
};
