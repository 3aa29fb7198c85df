/*
 * When Jansson's parser cannot grow its buffer, it drops a character and goes on. So its allocator,
 * whichever that is, gets a guard: during a watch, one failure fails the rest and is remembered.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Both are about the calling thread. The second says whether all its allocations succeeded. */
void json_memory_watch(void);
bool json_memory_sufficed(void);

/* Until it is called with NULL, each of the calling thread's allocations needs this one's leave. */
void json_memory_ask(bool (*allows)(size_t size));
