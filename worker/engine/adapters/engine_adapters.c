#include "worker/engine/adapters/engine_adapters.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "common/log.h"
#include "common/sizes.h"
#include "worker/engine/state.h"

#define DRIVER_ROOM (512 * MEBIBYTE)

AdapterFacts adapter_facts(const AdapterVersion *version)
{
    AdapterFacts facts = {version->content, version->residence == ADAPTER_RESIDENT};

    facts.content.weights = NULL;
    return facts;
}

Status engine_unbind_adapter(Engine *engine, const char *name)
{
    return adapter_registry_unbind(&engine->resources.adapters, name);
}

size_t engine_adapter_changes(const Engine *engine)
{
    return engine->resources.adapters.memory.changes;
}

Status engine_copy_adapters(const Engine *engine, AdapterList *list)
{
    const AdapterRegistry *registry = &engine->resources.adapters;
    const AdapterName *name = NULL;

    *list = (AdapterList){calloc(registry->name_count + 1, sizeof *list->items),
                          .changes = engine_adapter_changes(engine)};
    if (list->items == NULL) {
        return out_of_memory("the list of adapters");
    }

    TAILQ_FOREACH (name, &registry->names, link) {
        const AdapterVersion *version = name->version;

        TRY(buffer_append(&list->names, name->text, strlen(name->text) + 1));
        list->items[list->count++] = (ListedAdapter){
            .facts = adapter_facts(version),
            .is_awaited = version->residence == ADAPTER_SWAPPING_IN || version->waiting_streams > 0,
            .step_tokens = version->step_tokens,
        };
    }

    /* The buffer of names could move while it grew, so the pointers into it are set only now. */
    const char *text = list->names.data;
    for (size_t index = 0; index < list->count; index++) {
        list->items[index].name = text;
        text += strlen(text) + 1;
    }
    return success();
}

void adapter_list_free(AdapterList *list)
{
    free(list->items);
    buffer_free(&list->names);
    *list = (AdapterList){0};
}

/* Leaves the driver some memory, for graphs and for the kernels that it loads late. */
static size_t most_for_arena(size_t free_size)
{
    return free_size - smaller(free_size / 8, DRIVER_ROOM + MOST_ARENA_SPARE);
}

static Status create_arena(Engine *engine, size_t wanted, size_t *bytes)
{
    Backend *backend = engine->info.model.backend;
    size_t free_size = 0;

    assert(engine->store.arena == NULL && engine->resources.adapters.memory.used == 0);
    TRY(backend->free_memory(backend, &free_size));
    *bytes = wanted > 0 ? smaller(wanted, most_for_arena(free_size)) : free_size / 4 * 3;

    if (*bytes < wanted) {
        log_warning("using %zu of the %zu MiB asked for adapters: %s has no more to spare",
                    *bytes / MEBIBYTE, wanted / MEBIBYTE, backend->name);
    }
    return status_within("the adapters' memory",
                         arena_create(backend, *bytes, &engine->store.arena));
}

Status engine_set_adapter_budget(Engine *engine, size_t bytes)
{
    Backend *backend = engine->info.model.backend;
    size_t free_size = 0;

    if (backend_stages_adapters(backend)) {
        TRY(create_arena(engine, bytes, &bytes));
    } else if (bytes == 0) {
        TRY(backend->free_memory(backend, &free_size));

        /* A KV pool in host memory takes pages only as it fills, so it is still counted as free. */
        bytes = (free_size - smaller(free_size, engine->info.kv.memory.size)) / 2;
    }
    engine->resources.adapters.memory.budget = bytes;
    return success();
}

void engine_set_adapter_host_budget(Engine *engine, size_t bytes)
{
    image_cache_set_budget(&engine->store.images, bytes);
}

void engine_tidy_adapters(Engine *engine)
{
    adapter_store_tidy(&engine->store);
}
