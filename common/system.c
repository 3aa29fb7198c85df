#include "common/system.h"

#include <limits.h>
#include <malloc.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

#include "common/buffer.h"
#include "common/sizes.h"

#define CGROUP_ROOT "/sys/fs/cgroup"

/* glibc reserves this much address space for each arena, and makes up to so many of them. */
#define ARENA_SIZE (64 * MEBIBYTE)
#define ARENAS_PER_PROCESSOR 8

/* This is reserved for the 8 MiB stacks of threads that start after memory has been divided. */
#define LATER_STACKS_SIZE (48 * MEBIBYTE)

static double seconds_on(clockid_t clock)
{
    struct timespec now;

    clock_gettime(clock, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

double system_seconds(void)
{
    return seconds_on(CLOCK_MONOTONIC);
}

double system_thread_seconds(void)
{
    return seconds_on(CLOCK_THREAD_CPUTIME_ID);
}

static struct timespec timespec_of(double seconds)
{
    time_t whole = (time_t)seconds;

    return (struct timespec){whole, (long)((seconds - (double)whole) * 1e9)};
}

void system_sleep(double seconds)
{
    struct timespec duration = timespec_of(seconds);

    nanosleep(&duration, NULL);
}

void system_create_condition(pthread_cond_t *condition)
{
    pthread_condattr_t attributes;

    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(condition, &attributes);
    pthread_condattr_destroy(&attributes);
}

void system_wait_until(pthread_cond_t *condition, pthread_mutex_t *mutex, double time)
{
    struct timespec deadline = timespec_of(time);

    pthread_cond_timedwait(condition, mutex, &deadline);
}

uint64_t system_random(void)
{
    uint64_t value = 0;

    if (getrandom(&value, sizeof value, 0) != sizeof value) {
        value = (uint64_t)(system_seconds() * 1e9) ^ ((uint64_t)getpid() << 40);
    }
    return value;
}

/* Copies the rest of the first line of folder/name that starts with `prefix`, or else "". */
static void read_line(const char *folder, const char *name, const char *prefix,
                      char value[PATH_MAX])
{
    char line[PATH_MAX];

    value[0] = '\0';
    if (snprintf(line, sizeof line, "%s/%s", folder, name) >= PATH_MAX) {
        return;
    }

    FILE *file = fopen(line, "re");
    if (file == NULL) {
        return;
    }
    while (fgets(line, sizeof line, file) != NULL) {
        if (starts_with(line, prefix)) {
            line[strcspn(line, "\n")] = '\0';
            snprintf(value, PATH_MAX, "%s", line + strlen(prefix));
            break;
        }
    }
    fclose(file);
}

/* Returns zero if the file or the number is missing, or the file says "max" or -1. */
static size_t read_number(const char *folder, const char *name, const char *prefix)
{
    char value[PATH_MAX];

    read_line(folder, name, prefix, value);
    long long number = strtoll(value, NULL, 10);
    return number > 0 ? (size_t)number : 0;
}

size_t cgroup_processors(const char *folder)
{
    char value[PATH_MAX];
    char *rest = NULL;

    read_line(folder, "cpu.max", "", value);
    size_t quota = strtoull(value, &rest, 10);
    size_t period = strtoull(rest, NULL, 10);

    if (quota == 0) {
        quota = read_number(folder, "cpu/cpu.cfs_quota_us", "");
        period = read_number(folder, "cpu/cpu.cfs_period_us", "");
    }

    /* Round down: a thread too many gets the whole group throttled. */
    return quota > 0 && period > 0 ? larger(quota / period, 1) : SIZE_MAX;
}

size_t cgroup_memory(const char *folder)
{
    size_t limit = read_number(folder, "memory.max", "");

    if (limit == 0) {
        limit = read_number(folder, "memory/memory.limit_in_bytes", "");
    }
    return limit > 0 ? limit : SIZE_MAX;
}

/* The tightest limit of this process's cgroup and its ancestors. */
static size_t tightest_limit(size_t (*limit_of)(const char *folder))
{
    char group[PATH_MAX];
    char folder[PATH_MAX + sizeof CGROUP_ROOT];
    size_t limit = SIZE_MAX;

    read_line("/proc/self", "cgroup", "0::", group);
    snprintf(folder, sizeof folder, CGROUP_ROOT "%s", group);

    while (starts_with(folder, CGROUP_ROOT)) {
        limit = smaller(limit, limit_of(folder));
        *strrchr(folder, '/') = '\0';
    }
    return limit;
}

size_t system_processors(void)
{
    cpu_set_t mask;
    long count = sched_getaffinity(0, sizeof mask, &mask) == 0 ? CPU_COUNT(&mask)
                                                               : sysconf(_SC_NPROCESSORS_ONLN);

    return smaller(count > 0 ? (size_t)count : 1, tightest_limit(cgroup_processors));
}

static size_t soft_limit(unsigned resource)
{
    struct rlimit limit;

    return getrlimit(resource, &limit) == 0 && limit.rlim_cur < SIZE_MAX ? limit.rlim_cur
                                                                         : SIZE_MAX;
}

/* Returns `limit` less `reserved` and less the named figure of /proc/self/status. */
static size_t room_under(size_t limit, const char *figure, size_t reserved)
{
    if (limit == SIZE_MAX) {
        return SIZE_MAX;
    }
    return limit -
           smaller(limit, read_number("/proc/self", "status", figure) * KIBIBYTE + reserved);
}

/* Counts the arenas, besides the first, that fit in a sixteenth of the address space. */
static size_t extra_arenas(size_t address_space)
{
    return smaller(address_space / 16 / ARENA_SIZE, ARENAS_PER_PROCESSOR * system_processors());
}

MemoryRoom system_memory_room(void)
{
    size_t available = read_number("/proc", "meminfo", "MemAvailable:") * KIBIBYTE;
    size_t address_space = soft_limit(RLIMIT_AS);
    size_t arenas = extra_arenas(address_space) * ARENA_SIZE;

    return (MemoryRoom){
        .resident = smaller(available > 0 ? available : SIZE_MAX,
                            room_under(tightest_limit(cgroup_memory), "VmRSS:", 0)),
        .mapped = smaller(room_under(soft_limit(RLIMIT_DATA), "VmData:", LATER_STACKS_SIZE),
                          room_under(address_space, "VmSize:", LATER_STACKS_SIZE + arenas)),
    };
}

size_t memory_room_least(MemoryRoom room)
{
    return smaller(room.resident, room.mapped);
}

size_t system_free_memory(void)
{
    return memory_room_least(system_memory_room());
}

void system_limit_arenas(void)
{
    size_t address_space = soft_limit(RLIMIT_AS);

    if (address_space != SIZE_MAX) {
        mallopt(M_ARENA_MAX, 1 + (int)extra_arenas(address_space));
    }
}

size_t system_allow_descriptors(void)
{
    struct rlimit limit;

    if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        limit.rlim_cur = limit.rlim_max;
        setrlimit(RLIMIT_NOFILE, &limit);
    }
    return soft_limit(RLIMIT_NOFILE);
}
