/*
 * Counts the memory that a thread allocates for one request, and may refuse more.
 *
 * While a thread has a tracker, Buffer, IdList, Jansson and the functions below all report to it. A
 * refusal looks like a failed malloc. A block that is freed without the tracker stays counted.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

typedef struct MemoryTracker {
    /* It hears of bytes before they are allocated, and may refuse them. */
    bool (*take)(struct MemoryTracker *tracker, size_t size);

    /* It hears of bytes that were freed, or that malloc has added to a block. */
    void (*adjust)(struct MemoryTracker *tracker, ptrdiff_t change);
} MemoryTracker;

/* Sets the calling thread's tracker, and gives the one before. NULL counts nothing. */
MemoryTracker *memory_tracker_set(MemoryTracker *tracker);
MemoryTracker *memory_tracker_current(void);

/* Both are for memory that is allocated in some other way. The first is false if it is refused. */
bool memory_track(size_t size);
void memory_untrack(size_t size);

/* As realloc, calloc and free. An item's `size` is not zero. */
void *tracked_realloc(void *memory, size_t size);
void *tracked_calloc(size_t count, size_t size);
void tracked_free(void *memory);

/* As malloc, for a library that does not survive a refusal. The block is counted all the same. */
void *tracked_overdraw(size_t size);
