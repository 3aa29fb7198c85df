/* The list of models, and vLLM's routes that add adapters to it and take them out. */
#include <string.h>

#include "worker/http/routes.h"

typedef struct {
    const Serving *serving;
    json_t *list;
} Listing;

/* `name` is empty for the base model. */
static json_t *describe(const Serving *serving, const char *name)
{
    bool is_adapter = name[0] != '\0';
    const char *id = is_adapter ? name : serving->model_name;

    return json_pack("{ss ss sI ss ss ss? sI}", "id", id, "object", "model", "created",
                     (json_int_t)serving->start_time, "owned_by", "polylora", "root", id, "parent",
                     is_adapter ? serving->model_name : NULL, "max_model_len",
                     (json_int_t)serving_engine_info(serving)->limits.context);
}

static Status list_adapters(const Engine *engine, void *argument)
{
    const Listing *listing = argument;

    for (const AdapterName *name = NULL; (name = engine_next_adapter(engine, name)) != NULL;) {
        if (json_array_append_new(listing->list, describe(listing->serving, name->text)) != 0) {
            return out_of_memory("the list of models");
        }
    }
    return success();
}

Status route_models(const Serving *serving, HttpRequest *request, json_t *body)
{
    Listing listing = {serving, json_pack("[o]", describe(serving, ""))};
    (void)body;

    Status status = loop_observe(serving->loop, list_adapters, &listing);
    if (!failed(status)) {
        status = respond_with_json(request,
                                   json_pack("{ss sO}", "object", "list", "data", listing.list));
    }
    json_decref(listing.list);
    return status;
}

static Status check_loaded(const Engine *engine, void *name)
{
    return engine_check_adapter(engine, name);
}

Status route_one_model(const Serving *serving, HttpRequest *request, json_t *body)
{
    const char *id = request->path + strlen(ONE_MODEL_PATH);
    const char *name = adapter_of_model(serving, id);

    if (id[0] == '\0') {
        return route_models(serving, request, body);
    }
    TRY(loop_observe(serving->loop, check_loaded, (void *)name));
    return respond_with_json(request, describe(serving, name));
}

static Status require_name(const json_t *body, const char *field, const char **name)
{
    *name = "";
    TRY(read_name(body, field, name));
    return **name != '\0' ? success() : json_wrong_field(body, field, "a string that is not empty");
}

Status route_load_adapter(const Serving *serving, HttpRequest *request, json_t *body)
{
    LoadRequest load = {.is_confined = true};
    AdapterFacts facts;

    TRY(require_name(body, "lora_name", &load.name));
    TRY(require_name(body, "lora_path", &load.source.path));
    TRY(json_get_bool(body, "load_inplace", &load.replace));
    TRY(json_get_bool(body, "pin", &load.pin));
    if (adapter_of_model(serving, load.name)[0] == '\0') {
        return json_wrong_field(body, "lora_name", "other than the base model's name");
    }

    TRY(catalogue_load(serving->catalogue, &load, &facts));
    return respond_with_json(request, json_pack("{ss ss}", "lora_name", load.name, "digest",
                                                digest_hex(&facts.content.digest).text));
}

Status route_unload_adapter(const Serving *serving, HttpRequest *request, json_t *body)
{
    const char *name = NULL;

    TRY(require_name(body, "lora_name", &name));
    TRY(catalogue_unload(serving->catalogue, name));
    return respond_with_json(request, json_pack("{ss}", "lora_name", name));
}
