#include "tests/support/rig.h"

#include "worker/weights/adapter_weights.h"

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
        Backend *backend = engine->model.backend;

        engine_destroy(engine);
        backend->destroy(backend);
    }
}

Status rig_load_adapter(Engine *engine, const AdapterData *adapter)
{
    DigestHex name = digest_hex(&adapter->digest);
    const AdapterVersion *bound = NULL;
    AdapterContent content;

    TRY(adapter_weights_create(&engine->model, adapter, &content));
    return adapter_registry_bind(&engine->resources.adapters, &(Binding){name.text}, &content,
                                 &bound);
}
