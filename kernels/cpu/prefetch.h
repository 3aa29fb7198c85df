/* Prefetches memory that is needed soon, a little at a time, while other arithmetic runs. */
#pragma once

#include "common/sizes.h"

enum {
    MOST_EXTENTS = 48
};

typedef struct {
    const char *start;
    size_t size;
} Extent;

/* A queue of memory to fetch. Initialise it with prefetcher_clear. */
typedef struct {
    Extent current;
    size_t size; /* The bytes of all extents together. */
    size_t pace; /* The bytes to fetch in each step of a tile. */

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

/* Prefetches only as far as the L2 cache. */
static inline __attribute__((always_inline)) void prefetch_later(const void *address)
{
    __builtin_prefetch(address, 0, 2);
}

static inline void prefetcher_clear(Prefetcher *prefetcher)
{
    prefetcher->current = (Extent){0};
    prefetcher->size = prefetcher->pace = prefetcher->taken = prefetcher->count = 0;
}

/* If the queue is full, the extent is not fetched. */
static inline void prefetcher_add(Prefetcher *prefetcher, const void *start, size_t size)
{
    if (prefetcher->count < MOST_EXTENTS) {
        prefetcher->extents[prefetcher->count++] = (Extent){start, size};
        prefetcher->size += size;
    }
}

/* Spreads the fetching evenly over `steps`. A faster pace would stall the arithmetic at first. */
static inline void prefetcher_spread(Prefetcher *prefetcher, size_t steps)
{
    prefetcher->pace = smaller(divide_up(prefetcher->size, steps), CACHE_LINE);
}

/* Returns the start of the next `size` bytes to fetch, or NULL when nothing is left. */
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
