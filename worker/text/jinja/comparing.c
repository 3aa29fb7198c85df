#include "worker/text/jinja/comparing.h"

#include <string.h>

/* A long double holds every integer and every double exactly. */
static long double exact_value(const Value *number)
{
    return number->kind == VALUE_FLOAT ? (long double)number->real : (long double)number->integer;
}

static Order order_of_numbers(long double first, long double second)
{
    return first < second    ? ORDER_LESS
           : first > second  ? ORDER_GREATER
           : first == second ? ORDER_EQUAL
                             : ORDER_NONE;
}

/* The index of the first pair of items that differ, or the length of the shorter list. */
static size_t first_difference(Jinja *jinja, Items first, Items second)
{
    size_t index = 0;

    while (index < smaller(first.count, second.count) &&
           are_equal(jinja, first.data[index], second.data[index])) {
        index++;
    }
    return index;
}

static bool have_equal_fields(Jinja *jinja, const Fields *first, const Fields *second)
{
    bool is_equal = first->keys.count == second->keys.count;

    for (size_t index = 0; index < first->keys.count && is_equal; index++) {
        const Value *value = find_field(jinja, second, first->keys.data[index]);

        is_equal = value != NULL && are_equal(jinja, first->values.data[index], value);
    }
    return is_equal;
}

/* Compares two values of the same kind, other than numbers and strings. */
static bool have_equal_contents(Jinja *jinja, const Value *first, const Value *second)
{
    if (is_view(first) || first->kind == VALUE_FUNCTION) {
        refuse(jinja, "comparing %s", describe_kind(first));
        return false;
    }
    if (has_items(first)) {
        return first->items.count == second->items.count &&
               first_difference(jinja, first->items, second->items) == first->items.count;
    }
    if (first->kind == VALUE_MAPPING) {
        return have_equal_fields(jinja, first->fields, second->fields);
    }
    return first == second;
}

bool are_equal(Jinja *jinja, const Value *first, const Value *second)
{
    if (!spend(jinja, 2)) {
        return false;
    }
    if (first->kind == VALUE_STRING && second->kind == VALUE_STRING) {
        return first->text.size == second->text.size && spend(jinja, first->text.size / 8) &&
               text_equals(first->text, second->text);
    }
    if (is_number(first) && is_number(second)) {
        return exact_value(first) == exact_value(second);
    }
    if ((first->kind != second->kind && !(is_view(first) && is_view(second))) || !descend(jinja)) {
        return false;
    }

    bool is_equal = have_equal_contents(jinja, first, second);
    ascend(jinja);
    return is_equal;
}

static Order order_of_texts(Jinja *jinja, Text first, Text second)
{
    size_t size = smaller(first.size, second.size);
    int sign = spend(jinja, size / 8) ? memcmp(first.data, second.data, size) : 0;

    return sign != 0 ? order_of_numbers(sign, 0) : order_of_numbers(first.size, second.size);
}

static Order order_of_items(Jinja *jinja, Items first, Items second)
{
    size_t index = first_difference(jinja, first, second);

    return index < smaller(first.count, second.count)
               ? order_of(jinja, first.data[index], second.data[index])
               : order_of_numbers(first.count, second.count);
}

Order order_of(Jinja *jinja, const Value *first, const Value *second)
{
    Order order = ORDER_NONE;

    if (!descend(jinja)) {
        return order;
    }

    if (is_number(first) && is_number(second)) {
        order = order_of_numbers(exact_value(first), exact_value(second));
    } else if (first->kind == VALUE_STRING && second->kind == VALUE_STRING) {
        order = order_of_texts(jinja, first->text, second->text);
    } else if (is_list_or_tuple(first) && first->kind == second->kind) {
        order = order_of_items(jinja, first->items, second->items);
    } else if (is_view(first) && is_view(second)) {
        refuse(jinja, "comparing %s", describe_kind(first));
    } else {
        fail(jinja, "%s and %s have no order", describe_kind(first), describe_kind(second));
    }
    ascend(jinja);
    return order;
}

size_t find_item(Jinja *jinja, Items items, const Value *wanted)
{
    for (size_t index = 0; index < items.count && is_running(jinja); index++) {
        if (are_equal(jinja, items.data[index], wanted)) {
            return index;
        }
    }
    return items.count;
}

/* qsort is not stable, and is not safe with a comparison that can fail half-way. */
static void merge_sort(Jinja *jinja, Items keys, Order wanted, size_t *indices, size_t count,
                       size_t *spare)
{
    size_t half = count / 2;

    if (half == 0 || !is_running(jinja)) {
        return;
    }
    merge_sort(jinja, keys, wanted, indices, half, spare);
    merge_sort(jinja, keys, wanted, indices + half, count - half, spare);
    memcpy(spare, indices, half * sizeof *spare);

    for (size_t left = 0, right = half, next = 0; left < half; next++) {
        bool takes_right = right < count && order_of(jinja, keys.data[indices[right]],
                                                     keys.data[spare[left]]) == wanted;

        indices[next] = takes_right ? indices[right++] : spare[left++];
    }
}

Items sort_items(Jinja *jinja, Items items, Items keys, bool is_reversed)
{
    size_t *indices = reserve(jinja, 2 * items.count * sizeof *indices);
    Items sorted = {0};

    if (indices == NULL) {
        return sorted;
    }
    for (size_t index = 0; index < items.count; index++) {
        indices[index] = index;
    }

    merge_sort(jinja, keys, is_reversed ? ORDER_GREATER : ORDER_LESS, indices, items.count,
               indices + items.count);
    for (size_t index = 0; index < items.count; index++) {
        append_item(jinja, &sorted, items.data[indices[index]]);
    }
    return sorted;
}

bool is_hashable(Jinja *jinja, const Value *value)
{
    if (value->kind != VALUE_TUPLE) {
        return value->kind != VALUE_LIST && value->kind != VALUE_MAPPING &&
               value->kind != VALUE_KEYS && value->kind != VALUE_PAIRS;
    }
    if (!descend(jinja)) {
        return false;
    }

    bool all_are = spend(jinja, value->items.count);
    for (size_t index = 0; index < value->items.count && all_are; index++) {
        all_are = is_hashable(jinja, value->items.data[index]);
    }
    ascend(jinja);
    return all_are;
}

bool check_key(Jinja *jinja, const Value *key)
{
    if (!is_hashable(jinja, key)) {
        fail(jinja, "%s cannot be a key", describe_kind(key));
    }
    return is_running(jinja);
}

const Value *find_field(Jinja *jinja, const Fields *fields, const Value *key)
{
    size_t index = find_item(jinja, fields->keys, key);

    return index < fields->keys.count ? fields->values.data[index] : NULL;
}

void set_field(Jinja *jinja, Fields *fields, const Value *key, const Value *value)
{
    if (!check_key(jinja, key)) {
        return;
    }

    size_t index = find_item(jinja, fields->keys, key);
    if (index < fields->keys.count) {
        fields->values.data[index] = value;
    } else {
        append_field(jinja, fields, key, value);
    }
}
