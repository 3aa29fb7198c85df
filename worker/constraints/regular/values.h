/* Compares, hashes and sorts lists of 32-bit values, which hold sets of characters or states. */
#pragma once

#include "common/sizes.h"
#include "worker/constraints/workspace.h"

/* A view of values, which does not own them. */
typedef struct {
    const uint32_t *items;
    size_t count;
} Values;

#define VALUES(...) \
    ((Values){(const uint32_t[]){__VA_ARGS__}, COUNT_OF(((const uint32_t[]){__VA_ARGS__}))})

typedef LIST(uint32_t) ValueList;

static inline Values values_of(const ValueList *list)
{
    return (Values){list->items, list->count};
}

static inline bool has_bit(const uint32_t *bits, size_t index)
{
    return bits[index / 32] >> index % 32 & 1;
}

static inline void flip_bit(uint32_t *bits, size_t index)
{
    bits[index / 32] ^= 1U << index % 32;
}

/* Orders lists by length, and then by their values. Returns zero for equal lists. */
static inline int values_compare(Values first, Values second)
{
    if (first.count != second.count) {
        return first.count < second.count ? -1 : 1;
    }
    for (size_t index = 0; index < first.count; index++) {
        if (first.items[index] != second.items[index]) {
            return first.items[index] < second.items[index] ? -1 : 1;
        }
    }
    return 0;
}

/* The hash is quick, and gives no protection against chosen collisions. */
static inline uint64_t values_hash(Values values)
{
    const uint64_t multiplier = 0x9E3779B97F4A7C15;
    uint64_t hash = multiplier + values.count;

    for (size_t index = 0; index < values.count; index++) {
        hash = (hash ^ values.items[index]) * multiplier;
        hash ^= hash >> 29;
    }
    return hash * multiplier;
}

/* Sorts with qsort, and counts the work against the workspace's limit. */
void sort_charged(Workspace *workspace, void *items, size_t count, size_t size,
                  int (*compare)(const void *, const void *));

/* sort_values sorts single values. sort_pairs sorts a list whose values form pairs. */
void sort_values(Workspace *workspace, ValueList *list);
void sort_pairs(Workspace *workspace, ValueList *list);

void push_pair(Workspace *workspace, ValueList *list, uint32_t first, uint32_t second);
