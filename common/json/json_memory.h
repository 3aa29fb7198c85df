/*
 * When Jansson's lexer cannot grow its buffer, it drops a character and goes on, and may then abort
 * the process. So Jansson's allocator, whichever that is, gets a guard. During a watch, the first
 * allocation that is refused is made all the same, and the reader then ends the input. Jansson
 * still parses the kilobyte that it has read ahead, for which it gets only small blocks.
 *
 * The guard also reports to the thread's MemoryTracker.
 */
#pragma once

#include <stdbool.h>

/* All are about the calling thread. */
void json_memory_watch(void);
void json_memory_end_watch(void);

/* Whether an allocation has been refused since the watch began. */
bool json_memory_has_failed(void);
