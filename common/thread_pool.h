/*
 * Persistent threads that share out numbered tasks.
 *
 * Each thread, the caller too, starts on its own share of neighbouring tasks, so what it reads is
 * one stream. It then helps with the others' shares. A run ends when its tasks are done, not when
 * every thread has turned up, so a thread that is asleep or has lost its processor delays nobody.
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

/* The task that `thread` starts with, and that ends the share of the thread before it. */
size_t pool_share_start(const Pool *pool, size_t task_count, size_t thread);
