#include "loader/json_memory.h"

#include <jansson.h>

static json_malloc_t inner_allocate;
static json_free_t inner_free;

static _Thread_local bool is_watching;
static _Thread_local bool has_failed;
static _Thread_local bool (*allows_size)(size_t size);

static void *allocate(size_t size)
{
    bool is_refused = (is_watching && has_failed) || (allows_size != NULL && !allows_size(size));
    void *memory = is_refused ? NULL : inner_allocate(size);

    has_failed |= memory == NULL;
    return memory;
}

__attribute__((constructor)) static void install(void)
{
    json_get_alloc_funcs(&inner_allocate, &inner_free);
    json_set_alloc_funcs(allocate, inner_free);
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

void json_memory_ask(bool (*allows)(size_t size))
{
    allows_size = allows;
}
