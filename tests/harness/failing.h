/*
 * Makes one allocation or read fail. It intercepts the project's calls with the linker's --wrap,
 * and Jansson's with its allocator hook.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Makes the call with this number fail. Calls are counted from 1, over all threads. */
void fail_call(size_t number);

/* Stops counting, and returns whether the call that was to fail was made. */
bool stop_failing(void);
