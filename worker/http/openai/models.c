/* The list of models. */
#include <string.h>

#include "worker/http/routes.h"
#include "worker/http/server/meter.h"

/* `name` is empty for the base model. `fingerprint` is empty for an adapter that is not loaded. */
static json_t *describe(const Serving *serving, const char *name, const char *fingerprint)
{
    const char *id = serving_model_name(serving, name);

    return json_pack("{ss ss sI ss ss ss? sI ss?}", "id", id, "object", "model", "created",
                     (json_int_t)serving->start_time, "owned_by", "polylora", "root", id, "parent",
                     name[0] != '\0' ? serving->model_name : NULL, "max_model_len",
                     (json_int_t)serving_engine_info(serving)->limits.context, "system_fingerprint",
                     fingerprint[0] != '\0' ? fingerprint : NULL);
}

static json_t *describe_base(const Serving *serving)
{
    return describe(serving, "",
                    fingerprint_of(&serving->model->digest, serving->model->format).text);
}

/* `names` is an object from each name to its fingerprint, in the order of their adding. */
static Status put_name(json_t *names, const char *name, const char *fingerprint)
{
    return json_object_set_new(names, name, json_string(fingerprint)) == 0
               ? success()
               : out_of_memory("the list of models");
}

static Status add_loadable_name(void *names, const char *name)
{
    return json_object_get(names, name) == NULL ? put_name(names, name, "") : success();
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
        const char *name = adapters.items[index].name;
        Fingerprint fingerprint;

        if (catalogue_offers(serving->catalogue, name, &fingerprint)) {
            status = put_name(names, name, fingerprint.text);
        }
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

Status route_one_model(const Serving *serving, HttpRequest *request, json_t *body)
{
    const char *id = request->path + strlen(ONE_MODEL_PATH);
    Fingerprint fingerprint;

    if (id[0] == '\0') {
        return route_models(serving, request, body);
    }

    AdapterReference reference = catalogue_parse(serving->catalogue, adapter_of_model(serving, id));
    if (!catalogue_offers(serving->catalogue, reference.name, &fingerprint) ||
        !reference_accepts(&reference, &fingerprint)) {
        return adapter_name_unknown(id);
    }
    return respond_with_json(request, describe(serving, reference.name, fingerprint.text));
}
