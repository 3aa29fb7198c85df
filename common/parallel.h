/*
 * Runs long tasks that may fail, such as the reading of tensors, on threads that last for one call.
 * The short tasks of a pass use thread_pool.h instead.
 */
#pragma once

#include <stddef.h>

#include "common/status.h"

typedef Status (*ParallelTask)(void *context, size_t index);

/*
 * Starts the tasks in order, on up to `threads` threads, of which the caller's is one. The others
 * inherit its floating-point environment. No task starts after a failure. The result is the failure
 * of the lowest index, as it would be on one thread.
 */
Status parallel_run(size_t threads, size_t count, ParallelTask task, void *context);

/* Returns how many of `available` threads are worth starting to read or copy so many bytes. */
size_t parallel_threads_for(size_t bytes, size_t available);
