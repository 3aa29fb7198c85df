/* Fetches memory that is wanted soon, a little at a time, under other arithmetic. */
#pragma once

#include "common/sizes.h"

enum {
    MOST_EXTENTS = 48
};

typedef struct {
    const char *start;
    size_t size;
} Extent;

/* Starts with prefetcher_clear. */
typedef struct {
    Extent current;
    size_t size; /* Of all extents. */
    size_t pace; /* Bytes for each step of a tile. */

    size_t taken;
    size_t count;
    Extent extents[MOST_EXTENTS];
} Prefetcher;

/*
 * A prefetch never faults, so its address need not be valid. GCC takes a function that only
 * prefetches for one without effect, and drops the calls that it has not yet inlined.
 */
static inline __attribute__((always_inline)) void prefetch_soon(const void *address)
{
    __builtin_prefetch(address, 0, 3);
}

/* Into the second level of cache. */
static inline __attribute__((always_inline)) void prefetch_later(const void *address)
{
    __builtin_prefetch(address, 0, 2);
}

static inline void prefetcher_clear(Prefetcher *prefetcher)
{
    prefetcher->current = (Extent){0};
    prefetcher->size = prefetcher->pace = prefetcher->taken = prefetcher->count = 0;
}

/* When it is full, the rest is simply not fetched. */
static inline void prefetcher_add(Prefetcher *prefetcher, const void *start, size_t size)
{
    if (prefetcher->count < MOST_EXTENTS) {
        prefetcher->extents[prefetcher->count++] = (Extent){start, size};
        prefetcher->size += size;
    }
}

/* Spreads the fetching evenly. Any faster, and arithmetic would first wait and then run alone. */
static inline void prefetcher_spread(Prefetcher *prefetcher, size_t steps)
{
    prefetcher->pace = smaller(divide_up(prefetcher->size, steps), CACHE_LINE);
}

/* The start of the next `size` bytes to fetch. NULL when nothing is left. */
static inline const char *prefetcher_take(Prefetcher *prefetcher, size_t size)
{
    Extent *current = &prefetcher->current;

    if (current->size == 0) {
        if (prefetcher->taken == prefetcher->count) {
            return NULL;
        }
        *current = prefetcher->extents[prefetcher->taken++];
    }

    const char *start = current->start;
    *current = (Extent){start + size, current->size - smaller(size, current->size)};
    return start;
}
