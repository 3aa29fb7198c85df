/* What the operating system offers this process. */
#pragma once

#include <pthread.h>
#include <stddef.h>
#include <stdint.h>

/* The seconds on a monotonic clock, whose start is arbitrary. */
double system_seconds(void);

/* The processor time that the calling thread has used. */
double system_thread_seconds(void);

void system_sleep(double seconds);

/*
 * system_wait_until waits until the condition is signalled, or until system_seconds reaches `time`.
 * The condition must come from system_create_condition.
 */
void system_create_condition(pthread_cond_t *condition);
void system_wait_until(pthread_cond_t *condition, pthread_mutex_t *mutex, double time);

uint64_t system_random(void);

/* The processors that the affinity mask and the cgroup's quota allow; at least 1. */
size_t system_processors(void);

/* The bytes that the process can still allocate; SIZE_MAX where nothing limits them. */
typedef struct {
    size_t resident; /* For pages that are touched: the machine's and the cgroup's limits. */
    size_t mapped;   /* For mappings, touched or not: RLIMIT_DATA and RLIMIT_AS. */
} MemoryRoom;

MemoryRoom system_memory_room(void);
size_t memory_room_least(MemoryRoom room);

/* Returns the smaller of system_memory_room's two figures. */
size_t system_free_memory(void);

/* Limits malloc's extra arenas to 1/16 of RLIMIT_AS. Call this before any thread starts. */
void system_limit_arenas(void);

/* Raises the limit on open files as far as it may go, and returns it. */
size_t system_allow_descriptors(void);

/* The limits that one cgroup folder sets, in version 1 or 2; SIZE_MAX where it sets none. */
size_t cgroup_processors(const char *folder);
size_t cgroup_memory(const char *folder);
