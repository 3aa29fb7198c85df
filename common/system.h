/* What the operating system offers this process. */
#pragma once

#include <pthread.h>
#include <stddef.h>
#include <stdint.h>

/* Monotonic, from an arbitrary start. */
double system_seconds(void);

/* The processor time that the calling thread has used. */
double system_thread_seconds(void);

void system_sleep(double seconds);

/* A condition for system_wait_until, which waits for a signal or a time of system_seconds. */
void system_create_condition(pthread_cond_t *condition);
void system_wait_until(pthread_cond_t *condition, pthread_mutex_t *mutex, double time);

uint64_t system_random(void);

/* The processors that the affinity mask and the cgroup's quota allow; at least 1. */
size_t system_processors(void);

/* The bytes that can still be had, within the cgroup's limit. */
size_t system_free_memory(void);

/* The limits that one cgroup folder sets, in version 1 or 2; SIZE_MAX where it sets none. */
size_t cgroup_processors(const char *folder);
size_t cgroup_memory(const char *folder);
