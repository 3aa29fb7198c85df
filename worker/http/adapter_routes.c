/* vLLM's routes that load and unload adapters. */
#include "worker/http/routes.h"

static Status require_name(const json_t *body, const char *field, const char **name)
{
    *name = "";
    TRY(read_name(body, field, name));
    return **name != '\0' ? success() : json_wrong_field(body, field, "a string that is not empty");
}

static Status read_part(const json_t *object, BlendPart *part)
{
    const json_t *weight = json_field(object, "weight");

    TRY(require_name(object, "lora_name", &part->name));
    part->weight = (float)json_number_value(weight);
    return json_is_number(weight) ? success() : json_wrong_field(object, "weight", "a number");
}

static Status read_blend(const json_t *body, BlendPart *parts, Recipe *recipe)
{
    const json_t *list = json_field(body, "blend");

    if (json_field(body, "lora_path") != NULL) {
        return json_wrong_field(body, "lora_path", "left out when there is a 'blend'");
    }
    TRY(recipe_check_count(json_array_size(list)));

    *recipe = (Recipe){parts, json_array_size(list)};
    for (size_t index = 0; index < recipe->count; index++) {
        TRY(status_of_item("blend", index, read_part(json_array_get(list, index), &parts[index])));
    }
    return success();
}

static Status read_options(const json_t *body, LoadRequest *load)
{
    AdapterOptions *options = &load->source.options;
    double alpha = 0;

    TRY(json_get_number(body, "alpha", &alpha));
    options->alpha = (float)alpha;
    TRY(json_get_bool(body, "alpha_is_rank", &options->alpha_is_rank));
    TRY(json_get_bool(body, "allow_other_base", &options->allows_other_base));
    TRY(json_get_bool(body, "load_inplace", &load->replace));
    TRY(json_get_bool(body, "temporary", &load->is_temporary));
    return json_get_bool(body, "pin", &load->pin);
}

static json_t *describe_load(const Serving *serving, const char *name, const Digest *digest)
{
    TextFormat *format = catalogue_version(serving->catalogue, name).format;
    Fingerprint fingerprint = fingerprint_of(digest, format);

    text_format_release(format);
    return json_pack("{ss ss ss}", "lora_name", name, "digest", digest_hex(digest).text,
                     "system_fingerprint", fingerprint.text);
}

Status route_load_adapter(const Serving *serving, HttpRequest *request, json_t *body)
{
    LoadRequest load = {.is_confined = true};
    BlendPart parts[MAX_BLEND_PARTS];
    AdapterFacts facts;

    TRY(require_name(body, "lora_name", &load.name));
    TRY(json_field(body, "blend") != NULL ? read_blend(body, parts, &load.blend)
                                          : require_name(body, "lora_path", &load.source.path));
    TRY(read_options(body, &load));
    if (adapter_of_model(serving, load.name)[0] == '\0') {
        return json_wrong_field(body, "lora_name", "other than the base model's name");
    }

    TRY(catalogue_load(serving->catalogue, &load, &facts));
    return respond_with_json(request, describe_load(serving, load.name, &facts.content.digest));
}

Status route_unload_adapter(const Serving *serving, HttpRequest *request, json_t *body)
{
    const char *name = NULL;

    TRY(require_name(body, "lora_name", &name));
    TRY(catalogue_unload(serving->catalogue, name));
    return respond_with_json(request, json_pack("{ss}", "lora_name", name));
}
