/*
 * Persistent threads that run numbered tasks, with work stealing.
 *
 * Each thread, including the caller, starts on its own share of neighbouring tasks, so that it
 * reads memory in order. It then takes tasks from the others' shares. A run ends as soon as its
 * tasks are done, so a thread that is asleep or descheduled before it claims a task delays nobody.
 * Idle threads spin briefly and then sleep.
 */
#pragma once

#include <stddef.h>

#include "common/status.h"

typedef struct Pool Pool;

/* `thread` is below the pool's thread count, and no two running tasks share it. */
typedef void (*PoolTask)(void *context, size_t task, size_t thread);

Status pool_create(size_t thread_count, Pool **pool);
void pool_destroy(Pool *pool);

void pool_run(Pool *pool, size_t task_count, PoolTask task, void *context);

/* Returns the first task of `thread`'s share, which is also the end of the previous share. */
size_t pool_share_start(const Pool *pool, size_t task_count, size_t thread);
