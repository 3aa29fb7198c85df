#include "common/buffer.h"

#include <string.h>

#include "common/memory_tracker.h"
#include "common/sizes.h"

static size_t grown_capacity(size_t capacity, size_t needed)
{
    return larger(larger(needed, capacity * 2), 16);
}

Status buffer_reserve(Buffer *buffer, size_t extra)
{
    if (extra < buffer->capacity - buffer->size) {
        return success();
    }
    if (extra >= SIZE_MAX / 2 - buffer->size) {
        return out_of_memory("a buffer");
    }

    size_t capacity = grown_capacity(buffer->capacity, buffer->size + extra + 1);
    char *data = tracked_realloc(buffer->data, capacity);
    if (data == NULL) {
        return out_of_memory("a buffer");
    }
    buffer->data = data;
    buffer->capacity = capacity;
    return success();
}

Status buffer_append(Buffer *buffer, const void *data, size_t size)
{
    TRY(buffer_reserve(buffer, size));

    if (size > 0) {
        memcpy(buffer->data + buffer->size, data, size);
    }
    buffer->size += size;
    buffer->data[buffer->size] = '\0';
    return success();
}

Status buffer_append_string(Buffer *buffer, const char *string)
{
    return buffer_append(buffer, string, strlen(string));
}

void buffer_remove_front(Buffer *buffer, size_t size)
{
    if (size > 0) {
        buffer->size -= size;
        memmove(buffer->data, buffer->data + size, buffer->size + 1);
    }
}

void buffer_free(Buffer *buffer)
{
    tracked_free(buffer->data);
    *buffer = (Buffer){0};
}

Status id_list_reserve(IdList *list, size_t total)
{
    if (total <= list->capacity) {
        return success();
    }

    size_t capacity = grown_capacity(list->capacity, total);
    uint32_t *items = capacity <= SIZE_MAX / sizeof *items
                          ? tracked_realloc(list->items, capacity * sizeof *items)
                          : NULL;
    if (items == NULL) {
        return out_of_memory("a list");
    }
    list->items = items;
    list->capacity = capacity;
    return success();
}

Status id_list_extend(IdList *list, const uint32_t *items, size_t count)
{
    if (count > 0) {
        TRY(id_list_reserve(list, list->count + count));
        memcpy(list->items + list->count, items, count * sizeof *items);
        list->count += count;
    }
    return success();
}

Status id_list_push(IdList *list, uint32_t item)
{
    if (list->count == list->capacity) {
        TRY(id_list_reserve(list, list->count + 1));
    }
    list->items[list->count++] = item;
    return success();
}

void id_list_free(IdList *list)
{
    tracked_free(list->items);
    *list = (IdList){0};
}

bool ids_contain(const uint32_t *ids, size_t count, uint32_t id)
{
    for (size_t index = 0; index < count; index++) {
        if (ids[index] == id) {
            return true;
        }
    }
    return false;
}

Text text_of(const char *string)
{
    return (Text){string, strlen(string)};
}

Text text_of_buffer(const Buffer *buffer)
{
    return (Text){buffer->data != NULL ? buffer->data : "", buffer->size};
}

bool text_equals(Text first, Text second)
{
    return first.size == second.size &&
           (first.size == 0 || memcmp(first.data, second.data, first.size) == 0);
}

bool text_starts_with(Text text, Text prefix)
{
    return text.size >= prefix.size && text_equals((Text){text.data, prefix.size}, prefix);
}

bool starts_with(const char *string, const char *prefix)
{
    return strncmp(string, prefix, strlen(prefix)) == 0;
}

bool ends_with(const char *string, const char *suffix)
{
    size_t length = strlen(string);
    size_t suffix_length = strlen(suffix);

    return length >= suffix_length && strcmp(string + length - suffix_length, suffix) == 0;
}
