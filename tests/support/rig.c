#include "tests/support/rig.h"

#include "worker/engine/adapters.h"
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
        Backend *backend = engine_info(engine)->model.backend;

        engine_destroy(engine);
        backend->destroy(backend);
    }
}

Status rig_load_adapter(Engine *engine, const AdapterData *adapter)
{
    DigestHex name = digest_hex(&adapter->digest);
    AdapterRead read = {0};
    AdapterFacts facts;

    read.status = adapter_weights_create(&engine_info(engine)->model, adapter, &read.content);
    return engine_bind_adapter(engine, &(Binding){name.text}, &read, &facts);
}
