#include "worker/engine/adapters.h"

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

const AdapterName *engine_next_adapter(const Engine *engine, const AdapterName *name)
{
    return name != NULL ? TAILQ_NEXT(name, link) : TAILQ_FIRST(&engine->resources.adapters.names);
}

AdapterUse engine_adapter_use(const Engine *engine, const AdapterVersion *version)
{
    const Stream *stream = NULL;
    size_t running_holds = version->holds;
    bool is_waiting = false;

    if (version->users == 0) {
        return (AdapterUse){0};
    }

    /* Whoever holds an adapter and is no waiting stream is running. */
    TAILQ_FOREACH (stream, &engine->batcher.streams, link) {
        if (stream->sequence.adapter == version && stream->state == STREAM_WAITING) {
            is_waiting = true;
            running_holds -= stream->sequence.holds_adapter;
        }
    }
    return (AdapterUse){running_holds > 0, is_waiting};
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
