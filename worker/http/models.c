/* The list of models, and vLLM's routes that add adapters to it and take them out. */
#include <string.h>

#include "worker/http/meter.h"
#include "worker/http/routes.h"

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

/* `names` is an object, so it has each as a key once, in the order of their adding. */
static Status add_name(void *names, const char *name)
{
    return json_object_set_new(names, name, json_null()) == 0 ? success()
                                                              : out_of_memory("the list of models");
}

static Status copy_adapters(const Engine *engine, void *list)
{
    return engine_copy_adapters(engine, list);
}

static Status add_loaded_names(const Serving *serving, json_t *names)
{
    AdapterList adapters = {0};
    Status status = loop_observe(serving->loop, copy_adapters, &adapters);

    for (size_t index = 0; index < adapters.count && !failed(status); index++) {
        status = add_name(names, adapters.items[index].name);
    }
    adapter_list_free(&adapters);
    return status;
}

/* NULL for no memory. */
static json_t *describe_all(const Serving *serving, json_t *names)
{
    json_t *list = json_pack("[o]", describe(serving, ""));

    /* A request for that name gets the base model. */
    json_object_del(names, serving->model_name);

    for (void *at = json_object_iter(names); at != NULL; at = json_object_iter_next(names, at)) {
        json_list_append(&list, describe(serving, json_object_iter_key(at)));
    }
    return json_pack("{ss so}", "object", "list", "data", list);
}

Status route_models(const Serving *serving, HttpRequest *request, json_t *body)
{
    json_t *names = json_object();
    (void)body;

    Status status = add_loaded_names(serving, names);
    if (!failed(status)) {
        status = catalogue_list_loadable(serving->catalogue, add_name, names);
    }
    if (!failed(status)) {
        meter_start(request);
        status = respond_with_json(request, describe_all(serving, names));
    }
    json_decref(names);
    return status;
}

Status route_one_model(const Serving *serving, HttpRequest *request, json_t *body)
{
    const char *id = request->path + strlen(ONE_MODEL_PATH);
    const char *name = adapter_of_model(serving, id);

    if (id[0] == '\0') {
        return route_models(serving, request, body);
    }
    if (name[0] != '\0' && !catalogue_offers(serving->catalogue, name)) {
        return adapter_name_unknown(name);
    }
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
