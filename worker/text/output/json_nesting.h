/* Follows JSON byte by byte, far enough to tell where its strings and its values end. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* A zeroed JsonNesting is outside any value. */
typedef struct {
    size_t depth; /* The number of open objects and arrays. */
    bool is_in_string;
    bool is_escaped;
} JsonNesting;

static inline void json_nesting_read(JsonNesting *nesting, char byte)
{
    if (nesting->is_in_string) {
        nesting->is_in_string = byte != '"' || nesting->is_escaped;
        nesting->is_escaped = byte == '\\' && !nesting->is_escaped;
    } else if (byte == '"') {
        nesting->is_in_string = true;
    } else if (byte == '{' || byte == '[') {
        nesting->depth++;
    } else if ((byte == '}' || byte == ']') && nesting->depth > 0) {
        nesting->depth--;
    }
}
