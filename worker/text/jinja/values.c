#include "worker/text/jinja/values.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "common/characters.h"
#include "common/json/long_numbers.h"

/* Several strings may start at `data`. Only the longest, which has `size` bytes, may grow. */
struct Room {
    size_t size;
    size_t capacity;
    char data[];
};

const Value undefined_value = {VALUE_UNDEFINED};
const Value none_value = {VALUE_NONE};

const Value *fail(Jinja *jinja, const char *format, ...)
{
    char message[STATUS_MESSAGE_SIZE];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);

    stop_rendering(jinja, STATUS_INVALID_ARGUMENT, message);
    return UNDEFINED;
}

const Value *refuse(Jinja *jinja, const char *format, ...)
{
    char subject[256];
    char message[STATUS_MESSAGE_SIZE];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(subject, sizeof subject, format, arguments);
    va_end(arguments);

    snprintf(message, sizeof message, "%s is not supported; render the prompt in the client",
             subject);
    stop_rendering(jinja, STATUS_UNIMPLEMENTED, message);
    return UNDEFINED;
}

const char *describe_kind(const Value *value)
{
    static const char *const names[] = {
        [VALUE_UNDEFINED] = "an undefined value",
        [VALUE_NONE] = "none",
        [VALUE_BOOLEAN] = "a boolean",
        [VALUE_INTEGER] = "an integer",
        [VALUE_FLOAT] = "a float",
        [VALUE_STRING] = "a string",
        [VALUE_LIST] = "a list",
        [VALUE_TUPLE] = "a tuple",
        [VALUE_RANGE] = "a range",
        [VALUE_KEYS] = "a mapping's keys",
        [VALUE_VALUES] = "a mapping's values",
        [VALUE_PAIRS] = "a mapping's items",
        [VALUE_MAPPING] = "a mapping",
        [VALUE_NAMESPACE] = "a namespace",
        [VALUE_GENERATOR] = "a generator",
        [VALUE_LOOP] = "a loop",
        [VALUE_MACRO] = "a macro",
        [VALUE_FUNCTION] = "a function or a method",
    };

    return names[value->kind];
}

const Value *wrong_type(Jinja *jinja, const char *operation, const Value *value)
{
    return fail(jinja, "'%s' cannot take %s", operation, describe_kind(value));
}

const Value *make_value(Jinja *jinja, Value value)
{
    Value *copy = reserve(jinja, sizeof *copy);

    if (copy == NULL) {
        return UNDEFINED;
    }
    *copy = value;
    return copy;
}

const Value *make_boolean(bool truth)
{
    static const Value booleans[] = {{VALUE_BOOLEAN, .integer = 0}, {VALUE_BOOLEAN, .integer = 1}};

    return &booleans[truth];
}

const Value *make_integer(Jinja *jinja, int64_t number)
{
    return make_value(jinja, (Value){VALUE_INTEGER, .integer = number});
}

const Value *make_float(Jinja *jinja, double number)
{
    return make_value(jinja, (Value){VALUE_FLOAT, .real = number});
}

const Value *make_sequence(Jinja *jinja, ValueKind kind, Items items)
{
    return make_value(jinja, (Value){kind, .items = items});
}

const Value *make_pair(Jinja *jinja, const Value *first, const Value *second)
{
    Items items = {0};

    append_item(jinja, &items, first);
    append_item(jinja, &items, second);
    return make_sequence(jinja, VALUE_TUPLE, items);
}

const Value *make_mapping(Jinja *jinja, ValueKind kind, Fields fields)
{
    Fields *copy = reserve(jinja, sizeof *copy);

    if (copy == NULL) {
        return UNDEFINED;
    }
    *copy = fields;
    return make_value(jinja, (Value){kind, .fields = copy});
}

const Value *make_generator(Jinja *jinja, Iterator iterator)
{
    Iterator *copy = reserve(jinja, sizeof *copy);

    if (copy == NULL) {
        return UNDEFINED;
    }
    *copy = iterator;
    return make_value(jinja, (Value){VALUE_GENERATOR, .iterator = copy});
}

const Value *make_string(Jinja *jinja, Text text)
{
    return make_value(jinja, (Value){VALUE_STRING, .text = text});
}

const Value *make_markup(Jinja *jinja, Text text)
{
    return make_value(jinja, (Value){VALUE_STRING, .is_markup = true, .text = text});
}

const Value *finish_string(Jinja *jinja, Writing *writing)
{
    Text text = text_of_buffer(&writing->text);
    char *copy = reserve(jinja, text.size);

    if (copy != NULL) {
        memcpy(copy, text.data, text.size);
        for (size_t index = 0; index < spans_count(&writing->trusted); index++) {
            Span span = spans_at(&writing->trusted, index);

            trust_text(jinja, (Text){copy + span.start, span.end - span.start});
        }
    }
    writing_free(writing);
    return make_string(jinja, (Text){copy, text.size});
}

const Value *extend_string(Jinja *jinja, const Value *string, Text tail)
{
    Text head = string->text;
    Room *room = string->room;
    size_t size = head.size + tail.size;

    if (room == NULL || room->size != head.size || room->capacity < size) {
        size_t capacity = size + size / 4 + 32;

        room = reserve(jinja, sizeof *room + capacity);
        if (room == NULL) {
            return UNDEFINED;
        }
        room->capacity = capacity;
        copy_text(jinja, room->data, head);
    }

    copy_text(jinja, room->data + head.size, tail);
    room->size = size;
    return make_value(jinja, (Value){VALUE_STRING, .text = {room->data, size}, .room = room});
}

static const Value *list_of_json(Jinja *jinja, const json_t *array)
{
    Items items = {0};

    for (size_t index = 0; index < json_array_size(array) && is_running(jinja); index++) {
        append_item(jinja, &items, value_of_json(jinja, json_array_get(array, index)));
    }
    return make_sequence(jinja, VALUE_LIST, items);
}

static const Value *mapping_of_json(Jinja *jinja, json_t *object)
{
    Fields fields = {0};

    for (void *field = json_object_iter(object); field != NULL && is_running(jinja);
         field = json_object_iter_next(object, field)) {
        Text key = {json_object_iter_key(field), json_object_iter_key_len(field)};

        append_field(jinja, &fields, make_string(jinja, key),
                     value_of_json(jinja, json_object_iter_value(field)));
    }
    return make_mapping(jinja, VALUE_MAPPING, fields);
}

const Value *value_of_json(Jinja *jinja, const json_t *json)
{
    if (json_is_string(json)) {
        return make_string(jinja, json_text(json));
    }
    if (json_is_integer(json)) {
        return make_integer(jinja, json_integer_value(json));
    }
    if (json_is_real(json)) {
        Text spelling = long_number_spelling(jinja->long_numbers, json);

        return make_value(
            jinja, (Value){VALUE_FLOAT, .real = json_real_value(json), .spelling = spelling});
    }
    if (json_is_boolean(json)) {
        return make_boolean(json_is_true(json));
    }
    if (json_is_null(json) || !descend(jinja)) {
        return NONE;
    }

    const Value *value =
        json_is_array(json) ? list_of_json(jinja, json) : mapping_of_json(jinja, (json_t *)json);
    ascend(jinja);
    return value;
}

void append_item(Jinja *jinja, Items *items, const Value *item)
{
    if (items->count == items->capacity) {
        size_t capacity = larger(2 * items->capacity, 4);
        const Value **data = reserve(jinja, capacity * sizeof(const Value *));

        if (data == NULL) {
            return;
        }
        for (size_t index = 0; index < items->count; index++) {
            data[index] = items->data[index];
        }
        items->data = data;
        items->capacity = capacity;
    }
    items->data[items->count++] = item;
}

void append_items(Jinja *jinja, Items *items, Items more)
{
    for (size_t index = 0; index < more.count && is_running(jinja); index++) {
        append_item(jinja, items, more.data[index]);
    }
}

Items reverse_items(Jinja *jinja, Items items)
{
    Items reversed = {0};

    for (size_t count = items.count; count > 0 && is_running(jinja); count--) {
        append_item(jinja, &reversed, items.data[count - 1]);
    }
    return reversed;
}

void append_field(Jinja *jinja, Fields *fields, const Value *key, const Value *value)
{
    append_item(jinja, &fields->keys, key);
    append_item(jinja, &fields->values, value);

    /* If only one of the two lists could grow, the field is left out. */
    fields->keys.count = fields->values.count = smaller(fields->keys.count, fields->values.count);
}

const Value *item_at(Items items, size_t index)
{
    return index < items.count ? items.data[index] : UNDEFINED;
}

bool is_true(const Value *value)
{
    if (is_number(value)) {
        return real_of(value) != 0;
    }
    if (has_items(value)) {
        return value->items.count > 0;
    }
    if (value->kind == VALUE_STRING) {
        return value->text.size > 0;
    }
    if (value->kind == VALUE_MAPPING) {
        return value->fields->keys.count > 0;
    }
    return value->kind != VALUE_UNDEFINED && value->kind != VALUE_NONE;
}

bool is_iterable(const Value *value)
{
    return has_items(value) || value->kind == VALUE_UNDEFINED || value->kind == VALUE_STRING ||
           value->kind == VALUE_MAPPING || value->kind == VALUE_GENERATOR ||
           value->kind == VALUE_LOOP;
}

static Items characters_of(Jinja *jinja, Text text)
{
    Items characters = {0};

    while (text.size > 0 && is_running(jinja)) {
        Text character = first_characters(text, 1);

        append_item(jinja, &characters, make_string(jinja, character));
        text = text_after(text, character.size);
    }
    return characters;
}

static void start_generator(Jinja *jinja, Iterator *iterator)
{
    if (iterator->produce != NULL && descend_by(jinja, BUILTIN_DEPTH)) {
        const Value *(*produce)(const void *context) = iterator->produce;

        iterator->produce = NULL;
        iterator->items = as_items(jinja, produce(iterator->context));
        ascend_by(jinja, BUILTIN_DEPTH);
    }
}

Iterator *iterate(Jinja *jinja, const Value *value, Iterator *storage)
{
    if (value->kind == VALUE_GENERATOR) {
        start_generator(jinja, value->iterator);
        return value->iterator;
    }
    *storage = (Iterator){.items = as_items(jinja, value)};
    return storage;
}

const Value *next_item(Jinja *jinja, Iterator *iterator)
{
    bool has_more = iterator->position < iterator->items.count && spend(jinja, STEP_COST);

    return has_more ? iterator->items.data[iterator->position++] : NULL;
}

Items as_items(Jinja *jinja, const Value *value)
{
    Items items = {0};

    if (has_items(value)) {
        items = value->items;
    } else if (value->kind == VALUE_MAPPING) {
        items = value->fields->keys;
    } else if (value->kind == VALUE_STRING) {
        items = characters_of(jinja, value->text);
    } else if (value->kind == VALUE_GENERATOR) {
        start_generator(jinja, value->iterator);
        for (const Value *item = NULL; (item = next_item(jinja, value->iterator)) != NULL;) {
            append_item(jinja, &items, item);
        }
    } else if (value->kind == VALUE_LOOP) {
        refuse(jinja, "iterating over 'loop'");
    } else if (value->kind != VALUE_UNDEFINED) {
        fail(jinja, "%s is not iterable", describe_kind(value));
    }
    return items;
}

Items pairs_of(Jinja *jinja, const Fields *fields)
{
    Items pairs = {0};

    for (size_t index = 0; index < fields->keys.count && is_running(jinja); index++) {
        append_item(jinja, &pairs,
                    make_pair(jinja, fields->keys.data[index], fields->values.data[index]));
    }
    return pairs;
}
