#include "loader/json_memory.h"

#include <jansson.h>

#include "common/memory_tracker.h"

static json_malloc_t inner_allocate;
static json_free_t inner_free;

static _Thread_local bool is_watching;
static _Thread_local bool has_failed;

/* Only the worker's own program has trackers, and there Jansson's allocator is malloc. */
static void *allocate(size_t size)
{
    void *memory = is_watching && has_failed          ? NULL
                   : memory_tracker_current() != NULL ? tracked_realloc(NULL, size)
                                                      : inner_allocate(size);

    has_failed |= memory == NULL;
    return memory;
}

static void release(void *memory)
{
    (memory_tracker_current() != NULL ? tracked_free : inner_free)(memory);
}

__attribute__((constructor)) static void install(void)
{
    json_get_alloc_funcs(&inner_allocate, &inner_free);
    json_set_alloc_funcs(allocate, release);
}

/* A host may unload the library and go on using Jansson. */
__attribute__((destructor)) static void uninstall(void)
{
    json_malloc_t current = NULL;

    json_get_alloc_funcs(&current, NULL);
    if (current == allocate) {
        json_set_alloc_funcs(inner_allocate, inner_free);
    }
}

void json_memory_watch(void)
{
    is_watching = true;
    has_failed = false;
}

bool json_memory_sufficed(void)
{
    is_watching = false;
    return !has_failed;
}
