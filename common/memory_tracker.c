#include "common/memory_tracker.h"

#include <malloc.h>
#include <stdint.h>
#include <stdlib.h>

/* What malloc keeps beside each block. */
#define BLOCK_OVERHEAD sizeof(size_t)

static _Thread_local MemoryTracker *current;

MemoryTracker *memory_tracker_set(MemoryTracker *tracker)
{
    MemoryTracker *previous = current;

    current = tracker;
    return previous;
}

MemoryTracker *memory_tracker_current(void)
{
    return current;
}

bool memory_track(size_t size)
{
    return current == NULL || (size <= PTRDIFF_MAX / 2 && current->take(current, size));
}

void memory_untrack(size_t size)
{
    if (current != NULL) {
        current->adjust(current, -(ptrdiff_t)size);
    }
}

/* Returns a block's real size, or zero without a tracker, which saves reading the block. */
static size_t tracked_size(void *memory)
{
    return current != NULL && memory != NULL ? malloc_usable_size(memory) + BLOCK_OVERHEAD : 0;
}

/* Corrects the tracker's count for a block to the block's real size. */
static void correct(size_t counted, size_t real)
{
    if (current != NULL) {
        current->adjust(current, (ptrdiff_t)real - (ptrdiff_t)counted);
    }
}

void *tracked_realloc(void *memory, size_t size)
{
    size_t old_size = tracked_size(memory);
    size_t growth = size > old_size ? size - old_size : 0;

    if (!memory_track(growth)) {
        return NULL;
    }

    void *moved = realloc(memory, size > 0 ? size : 1);
    correct(old_size + growth, moved != NULL ? tracked_size(moved) : old_size);
    return moved;
}

void *tracked_calloc(size_t count, size_t size)
{
    if (count > SIZE_MAX / size || !memory_track(count * size)) {
        return NULL;
    }

    void *memory = calloc(count, size);
    correct(count * size, tracked_size(memory));
    return memory;
}

void tracked_free(void *memory)
{
    memory_untrack(tracked_size(memory));
    free(memory);
}

void *tracked_overdraw(size_t size)
{
    void *memory = malloc(size);

    correct(0, tracked_size(memory));
    return memory;
}
