/* A set of Unicode's code points, as a regular expression's class has. */
#pragma once

#include "common/buffer.h"

#define LAST_CODE_POINT 0x10FFFF

enum {
    MAX_RANGES = 256
};

typedef struct {
    uint32_t first;
    uint32_t last;
} Range;

/* Zeroed, it is empty. The ranges are in order, and no two touch. */
typedef struct {
    Range ranges[MAX_RANGES];
    size_t count;
    bool has_overflowed;
} CharacterSet;

void set_add(CharacterSet *set, Range range);

/* `ranges` are in order. With `is_negated` it adds all that they lack. */
void set_add_all(CharacterSet *set, const Range *ranges, size_t count, bool is_negated);

void set_invert(CharacterSet *set);

/*
 * Appends a regular expression for one character of a set that is not empty. With `is_json`, it is
 * for that character as it stands in a JSON string.
 */
Status set_write(const CharacterSet *set, bool is_json, Buffer *regex);
