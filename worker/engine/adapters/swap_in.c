#include "worker/engine/adapters/swap_in.h"

#include <stdlib.h>

#include "common/system.h"
#include "worker/engine/state.h"

AdapterRead engine_pack_adapter(Engine *engine, const AdapterData *data)
{
    AdapterRead read = {0};

    read.status = adapter_weights_create(&engine->store, data, &read.content, &read.image);
    return read;
}

bool engine_recall_adapter(Engine *engine, const AdapterVersion *version, AdapterRead *read)
{
    *read = (AdapterRead){.pinned = image_cache_borrow(&engine->store.images, version)};
    if (read->pinned == NULL) {
        return false;
    }

    read->status = adapter_weights_create_empty(&engine->store, version->content.size_bytes,
                                                &read->content.weights);
    return true;
}

static void count_read(Statistics *statistics, const AdapterRead *read, Status status)
{
    if (failed(status)) {
        statistics->adapter_failures++;
        return;
    }

    statistics->adapter_loads += !read->was_evicted;
    statistics->adapter_reloads += read->was_evicted;
    statistics->adapter_host_reloads += read->pinned != NULL && read->image == NULL;
    histogram_add(&statistics->adapter_read, read->seconds);
}

/* Starts the copy for a read that the registry has seen, or counts the read if it needs none. */
static void begin_swap_in(Engine *engine, AdapterVersion *version, AdapterRead *read, Status status)
{
    if (failed(status) || (read->image == NULL && read->pinned == NULL)) {
        count_read(&engine->statistics, read, status);
        return;
    }

    read->version = adapter_retain(version);
    read->to_fill = adapter_begin_copy(version);
    read->is_worth_keeping = adapter_is_evictable(version);
}

Status engine_bind_adapter(Engine *engine, const Binding *binding, AdapterRead *read,
                           AdapterFacts *facts)
{
    AdapterVersion *version = NULL;
    Status status = read->status;

    if (!failed(status)) {
        status =
            adapter_registry_bind(&engine->resources.adapters, binding, &read->content, &version);
    }
    if (!failed(status)) {
        *facts = adapter_facts(version);
    }
    begin_swap_in(engine, version, read, status);
    return status;
}

void engine_set_reloader(Engine *engine,
                         void (*start_reading)(void *context, AdapterVersion *version),
                         void *context)
{
    engine->resources.adapters.memory.start_reading = start_reading;
    engine->resources.adapters.memory.context = context;
}

void engine_admit_swap_in(Engine *engine, AdapterVersion *version, AdapterRead *read)
{
    AdapterRegistry *registry = &engine->resources.adapters;

    read->was_evicted = true;
    adapter_finish_reading(&registry->memory, version, read->status, &read->content);
    begin_swap_in(engine, version, read, read->status);
    adapter_release(registry, version);
}

static void keep_image(Engine *engine, AdapterRead *read, bool may_pin)
{
    if (read->pinned == NULL && read->is_worth_keeping) {
        read->pinned = image_cache_keep(&engine->store.images, read->version, read->image, may_pin);
    }
}

void engine_copy_adapter(Engine *engine, AdapterRead *read)
{
    double start = system_seconds();

    keep_image(engine, read, !read->was_evicted);
    if (read->to_fill != NULL) {
        void *image = read->pinned != NULL ? read->pinned->data : read->image;

        read->status = adapter_weights_fill(read->to_fill, image);
    }
    read->seconds += system_seconds() - start;
}

Status engine_finish_copy(Engine *engine, AdapterRead *read)
{
    if (read->to_fill != NULL) {
        adapter_finish_copy(&engine->resources.adapters.memory, read->version, read->status);
        read->to_fill = NULL;
    }
    count_read(&engine->statistics, read, read->status);
    return read->status;
}

void engine_keep_image(Engine *engine, AdapterRead *read)
{
    keep_image(engine, read, true);
}

void engine_end_swap_in(Engine *engine, AdapterRead *read)
{
    adapter_release(&engine->resources.adapters, read->version);
    read->version = NULL;
}

Status engine_finish_load(Engine *engine, const char *name, AdapterRead *read, AdapterFacts *facts)
{
    Status status = engine_finish_copy(engine, read);

    *facts = adapter_facts(read->version);
    if (failed(status)) {
        engine_unbind_adapter(engine, name);
    }
    engine_end_swap_in(engine, read);
    return status;
}

void engine_free_read(Engine *engine, AdapterRead *read)
{
    adapter_content_drop_weights(&read->content);
    image_cache_give_back(&engine->store.images, read->pinned);
    free(read->image);
    read->pinned = NULL;
    read->image = NULL;
    engine_tidy_adapters(engine);
}
