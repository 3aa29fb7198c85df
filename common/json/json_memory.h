/*
 * Makes Jansson's parser safe when memory runs out. If its lexer cannot grow its buffer, it drops a
 * character and goes on, and may then abort the process.
 *
 * So this module wraps Jansson's allocator. During a watch, the first allocation that is refused is
 * made all the same, and json.c then ends the parser's input. Jansson still parses the kilobyte
 * that it has read ahead, for which only small allocations may exceed the limit.
 *
 * The wrapper also reports to the thread's MemoryTracker.
 */
#pragma once

#include <stdbool.h>

/* These begin and end a watch on the calling thread. */
void json_memory_watch(void);
void json_memory_end_watch(void);

/* Whether an allocation has been refused since the watch began. */
bool json_memory_has_failed(void);
