#include "tests/harness/rig.h"

#include "worker/engine/state.h"

Status rig_open(const char *device, size_t threads, const ModelData *model,
                const EngineOptions *options, Engine **engine)
{
    Backend *backend = NULL;
    TRY(backend_create(device, threads, &backend));

    Status status = engine_create(backend, model, options, engine);
    if (failed(status)) {
        backend->destroy(backend);
    }
    return status;
}

void rig_close(Engine *engine)
{
    if (engine != NULL) {
        Backend *backend = engine_info(engine)->model.backend;

        engine_destroy(engine);
        backend->destroy(backend);
    }
}

Status rig_set_adapter_memory(Engine *engine, size_t device_bytes, size_t host_bytes)
{
    engine_set_adapter_host_budget(engine, host_bytes);
    return engine_set_adapter_budget(engine, device_bytes);
}

static Status load(Engine *engine, const AdapterData *adapter, const char *path)
{
    DigestHex name = digest_hex(&adapter->digest);
    AdapterRead read = engine_pack_adapter(engine, adapter);
    AdapterFacts facts;

    Status status =
        engine_bind_adapter(engine, &(Binding){name.text, .origin = {path}}, &read, &facts);
    if (needs_copy(&read)) {
        engine_copy_adapter(engine, &read);
        status = engine_finish_load(engine, name.text, &read, &facts);
    }
    engine_free_read(engine, &read);
    return status;
}

Status rig_load_adapter(Engine *engine, const AdapterData *adapter)
{
    return load(engine, adapter, NULL);
}

Status rig_load_evictable(Engine *engine, const AdapterData *adapter)
{
    return load(engine, adapter, "memory");
}

Status rig_unload_adapter(Engine *engine, const AdapterData *adapter)
{
    TRY(engine_unbind_adapter(engine, digest_hex(&adapter->digest).text));
    engine_tidy_adapters(engine);
    return success();
}

static Status find(const Engine *engine, const AdapterData *adapter, AdapterVersion **version)
{
    return adapter_registry_find_handle(&engine->resources.adapters,
                                        adapter_handle(&adapter->digest), version);
}

bool rig_is_resident(const Engine *engine, const AdapterData *adapter)
{
    AdapterVersion *version = NULL;

    return !failed(find(engine, adapter, &version)) && version->residence == ADAPTER_RESIDENT;
}

Status rig_evict(Engine *engine, const AdapterData *adapter)
{
    AdapterVersion *version = NULL;

    TRY(find(engine, adapter, &version));
    if (!version->is_idle) {
        return failure(STATUS_FAILED_PRECONDITION, "the adapter is not idle");
    }
    residency_remove(&engine->resources.adapters.memory, version);
    return success();
}

static void retain(void *context, AdapterVersion *version)
{
    (void)context;
    adapter_retain(version);
}

Status rig_begin_swap_in(Engine *engine, const AdapterData *adapter, RigSwapIn *swap_in)
{
    Residency *memory = &engine->resources.adapters.memory;
    AdapterVersion *version = NULL;

    TRY(find(engine, adapter, &version));
    if (version->residence != ADAPTER_EVICTED) {
        return failure(STATUS_FAILED_PRECONDITION, "the adapter is not evicted");
    }

    /* The room stays set aside for a swap-in that nobody waits for any more. */
    engine_set_reloader(engine, retain, NULL);
    TRY(adapter_hold(memory, version, 0));
    adapter_drop_hold(memory, version);

    swap_in->engine = engine;
    if (!engine_recall_adapter(engine, version, &swap_in->read)) {
        swap_in->read = engine_pack_adapter(engine, adapter);
    }
    engine_admit_swap_in(engine, version, &swap_in->read);
    return success();
}

void *rig_copy_swap_in(void *argument)
{
    RigSwapIn *swap_in = argument;

    if (needs_copy(&swap_in->read)) {
        engine_copy_adapter(swap_in->engine, &swap_in->read);
    }
    return NULL;
}

Status rig_end_swap_in(RigSwapIn *swap_in)
{
    if (needs_copy(&swap_in->read)) {
        engine_finish_copy(swap_in->engine, &swap_in->read);
        engine_keep_image(swap_in->engine, &swap_in->read);
        engine_end_swap_in(swap_in->engine, &swap_in->read);
    }
    engine_free_read(swap_in->engine, &swap_in->read);
    return swap_in->read.status;
}

Status rig_swap_in(Engine *engine, const AdapterData *adapter)
{
    RigSwapIn swap_in;

    TRY(rig_begin_swap_in(engine, adapter, &swap_in));
    rig_copy_swap_in(&swap_in);
    return rig_end_swap_in(&swap_in);
}
