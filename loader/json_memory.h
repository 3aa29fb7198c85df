/*
 * When Jansson's parser cannot grow its buffer, it drops a character and goes on. So its allocator,
 * whichever that is, gets a guard: during a watch, one failure fails the rest and is remembered.
 * The guard also reports to the thread's MemoryTracker.
 */
#pragma once

#include <stdbool.h>

/* Both are about the calling thread. The second says whether all its allocations succeeded. */
void json_memory_watch(void);
bool json_memory_sufficed(void);
