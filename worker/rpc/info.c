/* GetInfo, and the content of a heartbeat. */
#include "worker/rpc/info.h"

#include <stdio.h>
#include <stdlib.h>

#include "worker/rpc/adapters.h"
#include "worker/rpc/methods.h"
#include "worker/rpc/wire.h"

typedef struct {
    const Serving *serving;
    InfoUser use;
    void *context;
} Request;

static Status use_with_adapters(const Request *request, const Engine *engine, size_t count,
                                Wire__WorkerInfo info)
{
    WireAdapter *adapters = calloc(count + 1, sizeof *adapters);
    info.adapters = calloc(count + 1, sizeof(Wire__Adapter *));
    Status status = out_of_memory("the list of adapters");

    if (adapters != NULL && info.adapters != NULL) {
        for (const AdapterName *name = NULL; (name = engine_next_adapter(engine, name)) != NULL;) {
            WireAdapter *adapter = &adapters[info.n_adapters];
            adapter_to_wire(request->serving->catalogue, name->text, adapter_facts(name->version),
                            adapter);
            info.adapters[info.n_adapters++] = &adapter->message;
        }
        status = request->use(request->context, &info);
    }

    for (size_t index = 0; index < info.n_adapters; index++) {
        wire_adapter_free(&adapters[index]);
    }
    free(adapters);
    free(info.adapters);
    return status;
}

static Status describe_engine(const Engine *engine, void *argument)
{
    const Request *request = argument;
    const Serving *serving = request->serving;
    const Backend *backend = serving->model->backend;
    const EngineInfo *fixed = engine_info(engine);
    EngineLoad load = engine_load(engine);
    DigestHex digest = digest_hex(&serving->model->digest);
    char numerics[64] = "";

    if (backend->numerics[0] != '\0') {
        snprintf(numerics, sizeof numerics, "%s-kv-%s%s", backend->numerics,
                 dtype_name(fixed->kv.dtype), fixed->model.is_quantized ? "-int8" : "");
    }

    Wire__WorkerInfo info = WIRE__WORKER_INFO__INIT;
    info.worker_id = string_to_wire(serving->worker_id);
    info.epoch = serving->epoch;
    info.address = string_to_wire(serving->address);
    info.model = string_to_wire(serving->model_name);
    info.device = string_to_wire(backend->name);
    info.vocab_size = (uint32_t)fixed->limits.vocab_size;
    info.max_context = (uint32_t)fixed->max_context;
    info.max_step_rows = (uint32_t)fixed->limits.rows;
    info.max_step_tokens = (uint32_t)fixed->limits.tokens;
    info.max_step_outputs = (uint32_t)fixed->limits.outputs;
    info.page_tokens = PAGE_TOKENS;
    info.total_pages = (uint32_t)fixed->kv.page_count;
    info.free_pages = (uint32_t)load.free_pages;
    info.live_sequences = (uint32_t)(load.step_sequences + load.running_prompts);
    info.model_digest = string_to_wire(digest.text);
    info.numerics_id = string_to_wire(numerics);
    info.draining = failed(serving_check_health(serving));
    info.n_end_tokens = text_format_end_tokens(serving->model->format)->count;
    info.end_tokens = text_format_end_tokens(serving->model->format)->items;

    return use_with_adapters(request, engine, load.adapter_names, info);
}

Status info_describe(const Serving *serving, InfoUser use, void *context)
{
    return loop_observe(serving->loop, describe_engine, &(Request){serving, use, context});
}

static Status reply(void *call, Wire__WorkerInfo *info)
{
    return call_reply(call, &info->base);
}

Status handle_get_info(const Serving *serving, Call *call, const void *request)
{
    (void)request;
    return info_describe(serving, reply, call);
}
