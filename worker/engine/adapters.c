#include "worker/engine/adapters.h"

#include <stdlib.h>
#include <string.h>

#include "common/sizes.h"
#include "worker/engine/state.h"

AdapterFacts adapter_facts(const AdapterVersion *version)
{
    AdapterFacts facts = {version->content, version->residence == ADAPTER_RESIDENT};

    facts.content.weights = NULL;
    return facts;
}

static void count_read(Statistics *statistics, Status status, double seconds, size_t *successes)
{
    if (failed(status)) {
        statistics->adapter_failures++;
    } else {
        (*successes)++;
        histogram_add(&statistics->adapter_read, seconds);
    }
}

Status engine_bind_adapter(Engine *engine, const Binding *binding, AdapterRead *read,
                           AdapterFacts *facts)
{
    const AdapterVersion *version = NULL;
    Status status = read->status;

    if (!failed(status)) {
        status =
            adapter_registry_bind(&engine->resources.adapters, binding, &read->content, &version);
    }
    if (!failed(status)) {
        *facts = adapter_facts(version);
    }
    count_read(&engine->statistics, status, read->seconds, &engine->statistics.adapter_loads);
    return status;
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
            .is_awaited = version->residence == ADAPTER_RETURNING || version->waiting_streams > 0,
        };
    }

    /* Only now have the names stopped moving. */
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

Status engine_set_adapter_budget(Engine *engine, size_t bytes)
{
    Backend *backend = engine->info.model.backend;
    size_t free_size = 0;

    if (bytes == 0) {
        TRY(backend->free_memory(backend, &free_size));

        /* A KV pool in host memory takes it only as it fills, so that still counts as free. */
        bytes = backend->has_own_memory
                    ? free_size / 4 * 3
                    : (free_size - smaller(free_size, engine->info.kv.memory.size)) / 2;
    }
    engine->resources.adapters.memory.budget = bytes;
    return success();
}

void engine_set_reloader(Engine *engine,
                         void (*start_reading)(void *context, AdapterVersion *version),
                         void *context)
{
    engine->resources.adapters.memory.start_reading = start_reading;
    engine->resources.adapters.memory.context = context;
}

void engine_finish_reload(Engine *engine, AdapterVersion *version, AdapterRead *read)
{
    AdapterRegistry *registry = &engine->resources.adapters;

    count_read(&engine->statistics, read->status, read->seconds,
               &engine->statistics.adapter_reloads);
    adapter_finish_reading(&registry->memory, version, read->status, &read->content);
    adapter_release(registry, version);
}
