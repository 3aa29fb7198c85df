#include "common/json/json_memory.h"

#include <jansson.h>

#include "common/memory_tracker.h"

/* A token that outgrows the lexer's buffer within Jansson's read-ahead needs at most this. */
#define SMALL_BLOCK_SIZE 4096

static json_malloc_t inner_allocate;
static json_free_t inner_free;

static _Thread_local bool is_watching;
static _Thread_local bool has_failed;

/* Only the worker's own program has trackers, and there Jansson's allocator is malloc. */
static void *allocate_if_allowed(size_t size)
{
    return memory_tracker_current() != NULL ? tracked_realloc(NULL, size) : inner_allocate(size);
}

static void *allocate(size_t size)
{
    void *memory = allocate_if_allowed(size);

    if (memory != NULL || !is_watching || (has_failed && size > SMALL_BLOCK_SIZE)) {
        return memory;
    }
    has_failed = true;
    return memory_tracker_current() != NULL ? tracked_overdraw(size) : inner_allocate(size);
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

void json_memory_end_watch(void)
{
    is_watching = false;
}

bool json_memory_has_failed(void)
{
    return has_failed;
}
