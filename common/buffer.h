/*
 * Growable arrays. A zeroed array is empty and ready to use, and whoever holds it frees it. A
 * failed call leaves the array as it was.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "common/status.h"

/* An array of bytes. Once anything has been appended, a NUL follows the `size` bytes. */
typedef struct {
    char *data;
    size_t size;
    size_t capacity;
} Buffer;

/* An array of token ids, page numbers or the like. */
typedef struct {
    uint32_t *items;
    size_t count;
    size_t capacity;
} IdList;

/* A view of bytes that someone else owns. They may include NULs and need not end in one. */
typedef struct {
    const char *data;
    size_t size;
} Text;

/* Makes room for `extra` more bytes. */
Status buffer_reserve(Buffer *buffer, size_t extra);
Status buffer_append(Buffer *buffer, const void *data, size_t size);
Status buffer_append_string(Buffer *buffer, const char *string);
void buffer_remove_front(Buffer *buffer, size_t size);
void buffer_free(Buffer *buffer);

/* Makes room for `total` items. */
Status id_list_reserve(IdList *list, size_t total);
Status id_list_extend(IdList *list, const uint32_t *items, size_t count);
Status id_list_push(IdList *list, uint32_t item);
void id_list_free(IdList *list);

bool ids_contain(const uint32_t *ids, size_t count, uint32_t id);

Text text_of(const char *string);
Text text_of_buffer(const Buffer *buffer);
bool text_equals(Text first, Text second);
bool text_starts_with(Text text, Text prefix);

static inline Text text_after(Text text, size_t offset)
{
    return (Text){text.data + offset, text.size - offset};
}

bool starts_with(const char *string, const char *prefix);
bool ends_with(const char *string, const char *suffix);
