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

/* The bytes that can still be had; SIZE_MAX where nothing limits them. */
typedef struct {
    size_t resident; /* Of pages that are used: the machine's, within the cgroup's limit. */
    size_t mapped;   /* Of pages that are mapped, used or not: RLIMIT_DATA and RLIMIT_AS. */
} MemoryRoom;

MemoryRoom system_memory_room(void);
size_t memory_room_least(MemoryRoom room);

/* The lesser of the two. */
size_t system_free_memory(void);

/* For a program, before its threads start: keeps malloc's arenas to their share of RLIMIT_AS. */
void system_limit_arenas(void);

/* Raises the limit on open files as far as it may go, and returns it. */
size_t system_allow_descriptors(void);

/* The limits that one cgroup folder sets, in version 1 or 2; SIZE_MAX where it sets none. */
size_t cgroup_processors(const char *folder);
size_t cgroup_memory(const char *folder);
