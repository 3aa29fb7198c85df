/* The list of models. */
#include <string.h>

#include "worker/http/meter.h"
#include "worker/http/routes.h"
#include "worker/serving/fingerprint.h"

/* `name` is empty for the base model. `fingerprint` is NULL for an adapter that is not loaded. */
static json_t *describe(const Serving *serving, const char *name, const char *fingerprint)
{
    const char *id = serving_model_name(serving, name);

    return json_pack("{ss ss sI ss ss ss? sI ss?}", "id", id, "object", "model", "created",
                     (json_int_t)serving->start_time, "owned_by", "polylora", "root", id, "parent",
                     name[0] != '\0' ? serving->model_name : NULL, "max_model_len",
                     (json_int_t)serving_engine_info(serving)->limits.context, "system_fingerprint",
                     fingerprint);
}

static json_t *describe_base(const Serving *serving)
{
    return describe(serving, "", fingerprint_of(&serving->model->digest).text);
}

/* `names` is an object from each name to its fingerprint, in the order of their adding. */
static Status put_name(json_t *names, const char *name, json_t *fingerprint)
{
    return json_object_set_new(names, name, fingerprint) == 0 ? success()
                                                              : out_of_memory("the list of models");
}

static Status add_loadable_name(void *names, const char *name)
{
    return json_object_get(names, name) == NULL ? put_name(names, name, json_null()) : success();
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
        const ListedAdapter *adapter = &adapters.items[index];

        status = put_name(names, adapter->name,
                          json_string(fingerprint_of(&adapter->facts.content.digest).text));
    }
    adapter_list_free(&adapters);
    return status;
}

/* NULL for no memory. */
static json_t *describe_all(const Serving *serving, json_t *names)
{
    json_t *list = json_pack("[o]", describe_base(serving));

    /* A request for that name gets the base model. */
    json_object_del(names, serving->model_name);

    for (void *at = json_object_iter(names); at != NULL; at = json_object_iter_next(names, at)) {
        json_list_append(&list, describe(serving, json_object_iter_key(at),
                                         json_string_value(json_object_iter_value(at))));
    }
    return json_pack("{ss so}", "object", "list", "data", list);
}

Status route_models(const Serving *serving, HttpRequest *request, json_t *body)
{
    json_t *names = json_object();
    (void)body;

    Status status = add_loaded_names(serving, names);
    if (!failed(status)) {
        status = catalogue_list_loadable(serving->catalogue, add_loadable_name, names);
    }
    if (!failed(status)) {
        meter_start(request);
        status = respond_with_json(request, describe_all(serving, names));
    }
    json_decref(names);
    return status;
}

typedef struct {
    const char *name;
    AdapterFacts facts;
} Lookup;

static Status look_up(const Engine *engine, void *argument)
{
    Lookup *lookup = argument;

    return engine_find_adapter(engine, lookup->name, &lookup->facts);
}

Status route_one_model(const Serving *serving, HttpRequest *request, json_t *body)
{
    const char *id = request->path + strlen(ONE_MODEL_PATH);
    const char *name = adapter_of_model(serving, id);

    if (id[0] == '\0') {
        return route_models(serving, request, body);
    }
    if (name[0] == '\0') {
        return respond_with_json(request, describe_base(serving));
    }
    if (!catalogue_offers(serving->catalogue, name)) {
        return adapter_name_unknown(name);
    }

    Lookup lookup = {name};
    bool is_loaded = !failed(loop_observe(serving->loop, look_up, &lookup));
    Fingerprint fingerprint = fingerprint_of(&lookup.facts.content.digest);

    return respond_with_json(request, describe(serving, name, is_loaded ? fingerprint.text : NULL));
}
