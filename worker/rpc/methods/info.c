#include "worker/rpc/methods/info.h"

#include <stdio.h>
#include <stdlib.h>

#include "worker/rpc/methods/methods.h"
#include "worker/rpc/methods/wire.h"

void inventory_free(Inventory *inventory)
{
    for (size_t index = 0; index < inventory->count; index++) {
        wire_adapter_free(&inventory->adapters[index]);
    }
    free(inventory->adapters);
    free(inventory->messages);
    adapter_list_free(&inventory->list);
    *inventory = (Inventory){0};
}

static Status make_messages(Catalogue *catalogue, Inventory *inventory)
{
    const AdapterList *list = &inventory->list;

    inventory->adapters = calloc(list->count + 1, sizeof *inventory->adapters);
    inventory->messages = calloc(list->count + 1, sizeof(Wire__Adapter *));
    if (inventory->adapters == NULL || inventory->messages == NULL) {
        return out_of_memory("the list of adapters");
    }

    for (size_t index = 0; index < list->count; index++) {
        WireAdapter *adapter = &inventory->adapters[index];

        adapter_to_wire(catalogue, list->items[index].name, list->items[index].facts, adapter);
        inventory->messages[index] = &adapter->message;
    }
    inventory->count = list->count;
    return success();
}

typedef struct {
    const Inventory *known;
    AdapterList *list;
    bool has_changed;
    EngineLoad load;
} Observation;

static Status observe(const Engine *engine, void *argument)
{
    Observation *observation = argument;
    const Inventory *known = observation->known;

    observation->load = engine_load(engine);
    observation->has_changed =
        !inventory_is_taken(known) || known->list.changes != engine_adapter_changes(engine);
    return observation->has_changed ? engine_copy_adapters(engine, observation->list) : success();
}

static void describe(const Serving *serving, EngineLoad load, Info *described)
{
    const Backend *backend = serving->model->backend;
    const EngineInfo *fixed = serving_engine_info(serving);

    *described = (Info){.digest = digest_hex(&serving->model->digest)};
    if (backend->numerics[0] != '\0') {
        snprintf(described->numerics, sizeof described->numerics, "%s-kv-%s%s%s", backend->numerics,
                 kv_type_name(&fixed->kv), fixed->model.rounding.weights ? "-int8" : "",
                 fixed->model.rounding.activations ? "-a8" : "");
    }

    Wire__WorkerInfo info = WIRE__WORKER_INFO__INIT;
    info.worker_id = string_to_wire(serving->worker_id);
    info.epoch = serving->epoch;
    info.address = string_to_wire(serving->address);
    info.model = string_to_wire(serving->model_name);
    info.device = string_to_wire(backend->name);
    info.vocab_size = (uint32_t)fixed->limits.vocab_size;
    info.hidden_size = (uint32_t)fixed->model.config.hidden_size;
    info.label_count = (uint32_t)fixed->model.config.label_count;
    info.layer_count = (uint32_t)fixed->model.config.layer_count;
    info.expert_count = (uint32_t)fixed->model.config.mixture.count;
    info.experts_per_token = (uint32_t)fixed->model.config.mixture.chosen;
    info.max_context = (uint32_t)fixed->max_context;
    info.max_step_rows = (uint32_t)fixed->limits.rows;
    info.max_step_tokens = (uint32_t)fixed->limits.tokens;
    info.max_step_outputs = (uint32_t)fixed->limits.outputs;
    info.page_tokens = PAGE_TOKENS;
    info.total_pages = (uint32_t)fixed->total_pages;
    info.free_pages = (uint32_t)load.free_pages;
    info.state_pages = (uint32_t)pages_of_a_state(&fixed->cache_shape);
    info.checkpoint_pages = (uint32_t)fixed->cache_shape.state_pages;
    info.checkpoints = (uint32_t)load.checkpoints;
    info.live_sequences = (uint32_t)(load.step_sequences + load.running_prompts);
    info.model_digest = string_to_wire(described->digest.text);
    info.numerics_id = string_to_wire(described->numerics);
    info.draining = failed(serving_check_health(serving));
    info.n_end_tokens = text_format_end_tokens(serving->model->format)->count;
    info.end_tokens = text_format_end_tokens(serving->model->format)->items;
    described->message = info;
}

Status info_describe(const Serving *serving, const Inventory *known, Info *info,
                     Inventory *inventory)
{
    Observation observation = {known, &inventory->list};

    TRY(loop_observe(serving->loop, observe, &observation));
    describe(serving, observation.load, info);
    return observation.has_changed ? make_messages(serving->catalogue, inventory) : success();
}

Status handle_get_info(const Serving *serving, Call *call, const void *request)
{
    Inventory inventory = {0};
    Info info;
    Status status = info_describe(serving, &(Inventory){0}, &info, &inventory);

    (void)request;
    if (!failed(status)) {
        info.message.n_adapters = inventory.count;
        info.message.adapters = inventory.messages;
        status = call_reply(call, &info.message.base);
    }
    inventory_free(&inventory);
    return status;
}
