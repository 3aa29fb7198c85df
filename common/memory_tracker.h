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
    /* Called before `size` bytes are allocated. It may refuse the allocation by returning false. */
    bool (*take)(struct MemoryTracker *tracker, size_t size);

    /* Called when bytes are freed, or when a block's real size differs from what was counted. */
    void (*adjust)(struct MemoryTracker *tracker, ptrdiff_t change);
} MemoryTracker;

/* Sets the calling thread's tracker, and returns the previous one. NULL turns counting off. */
MemoryTracker *memory_tracker_set(MemoryTracker *tracker);
MemoryTracker *memory_tracker_current(void);

/* These count memory that is allocated in some other way. memory_track is false if refused. */
bool memory_track(size_t size);
void memory_untrack(size_t size);

/* These work like realloc, calloc and free. tracked_calloc's `size` must not be zero. */
void *tracked_realloc(void *memory, size_t size);
void *tracked_calloc(size_t count, size_t size);
void tracked_free(void *memory);

/* A malloc that is counted but never refused, for a library that cannot survive a refusal. */
void *tracked_overdraw(size_t size);
