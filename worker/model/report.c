#include "worker/model/report.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "loader/adapter/adapter_config.h"
#include "loader/adapter/adapter_files.h"
#include "loader/adapter/adapter_keys.h"
#include "loader/files/hub.h"
#include "loader/files/json_file.h"
#include "loader/model/model_config.h"
#include "loader/model/model_files.h"
#include "loader/model/model_heads.h"
#include "worker/text/chat/end_tokens.h"
#include "worker/text/chat/text_format.h"

static void set_string(json_t *report, const char *name, const char *value)
{
    json_object_set_new(report, name, json_string(value));
}

static void set_size(json_t *report, const char *name, size_t value)
{
    json_object_set_new(report, name, json_integer((json_int_t)value));
}

static json_t *add_list(json_t *report, const char *name)
{
    json_object_set_new(report, name, json_array());
    return json_object_get(report, name);
}

/* Takes `value`, and appends it unless the list has its equal. */
static void add_once(json_t *list, json_t *value)
{
    for (size_t index = 0; index < json_array_size(list); index++) {
        if (json_equal(json_array_get(list, index), value)) {
            json_decref(value);
            return;
        }
    }
    json_array_append_new(list, value);
}

static json_t *describe_experts(const ModelConfig *config)
{
    const Mixture *mixture = &config->mixture;
    size_t layers = 0;

    for (size_t layer = 0; layer < config->layer_count; layer++) {
        layers += config->has_experts[layer];
    }
    if (layers == 0) {
        return json_null();
    }

    json_t *experts = json_object();
    set_size(experts, "layers", layers);
    set_size(experts, "in_a_layer", mixture->count);
    set_size(experts, "for_a_token", mixture->chosen);
    set_size(experts, "intermediate_size", mixture->width);
    if (config->shared_expert_size > 0) {
        set_size(experts, "shared_intermediate_size", config->shared_expert_size);
    }
    return experts;
}

/* Other families have none of these fields. */
static void describe_gemma_4(const ModelConfig *config, json_t *report)
{
    if (config->full_heads.head_size > 0) {
        json_t *full = json_object();

        set_size(full, "kv_heads", config->full_heads.kv_heads);
        set_size(full, "head_size", config->full_heads.head_size);
        json_object_set_new(report, "full_layers", full);
    }
    if (config->sharing_layers > 0) {
        set_size(report, "kv_sharing_layers", config->sharing_layers);
    }
    if (config->layer_embedding_size > 0) {
        set_size(report, "layer_embedding_size", config->layer_embedding_size);
    }
}

/* A state is each value head's matrix and the convolution's last inputs, in float32. */
static void describe_recurrence(const DeltaNet *net, json_t *report)
{
    if (net->layer_count == 0) {
        return;
    }

    size_t matrices = net->value_heads * net->key_size * net->value_size;
    size_t inputs = (net->conv_width - 1) * conv_channels(net);
    json_t *layers = json_object();

    set_size(layers, "layers", net->layer_count);
    set_size(layers, "key_heads", net->key_heads);
    set_size(layers, "value_heads", net->value_heads);
    set_size(layers, "key_size", net->key_size);
    set_size(layers, "value_size", net->value_size);
    json_object_set_new(report, "recurrent", layers);
    set_size(report, "state_bytes_a_sequence",
             net->layer_count * (matrices + inputs) * sizeof(float));
}

static void describe_caches(const ModelConfig *config, json_t *report)
{
    size_t window = 0;
    size_t size = 0;
    size_t full_size = 0;

    for (size_t layer = 0; layer < config->layer_count - config->sharing_layers; layer++) {
        Heads heads = layer_heads(config, layer);
        size_t own = heads.kv_heads * heads.head_size * 2 * sizeof(uint16_t);

        window = larger(window, layer_window(config, layer));
        size += own;
        full_size += layer_window(config, layer) == 0 ? own : 0;
    }
    json_object_set_new(report, "sliding_window",
                        window > 0 ? json_integer((json_int_t)window) : json_null());
    set_size(report, "f16_kv_bytes_a_token", size);
    set_size(report, "f16_kv_bytes_a_token_past_the_window", full_size);
}

static void describe_config(const ModelConfig *config, json_t *report)
{
    set_string(report, "family", config->family);
    set_size(report, "layers", config->layer_count);
    set_size(report, "hidden_size", config->hidden_size);
    set_size(report, "intermediate_size", config->intermediate_size);
    json_object_set_new(report, "experts", describe_experts(config));
    set_size(report, "query_heads", config->query_heads);
    set_size(report, "kv_heads", config->kv_heads);
    set_size(report, "head_size", config->head_size);
    set_size(report, "vocab_size", config->vocab_size);
    set_size(report, "max_context", config->max_context);
    json_object_set_new(report, "tied_head", json_boolean(config->tied_head));
    describe_gemma_4(config, report);
    describe_recurrence(&config->delta_net, report);
    describe_caches(config, report);
}

/* Returns a text such as "uint4 with f16 scales for each 128 inputs in act-order". */
static json_t *describe_format(const ModuleData *module)
{
    static const char *const codes[] = {[CODES_INT8] = "int8",
                                        [CODES_UINT8] = "uint8",
                                        [CODES_UINT4] = "uint4",
                                        [CODES_FP8] = "fp8",
                                        [CODES_FP4] = "fp4"};
    WeightFormat format = module->weight.format;
    char group[32] = "row";

    if (format.group_shift != WHOLE_ROW_SHIFT) {
        snprintf(group, sizeof group, "%d inputs", 1 << format.group_shift);
    }
    return json_sprintf("%s with %s scales for each %s%s", codes[format.codes],
                        dtype_name(format.scale_dtype), group,
                        module->input_order != NULL ? " in act-order" : "");
}

/* Returns a tensor's size on the device, where two 4-bit codes share a byte. */
static size_t memory_of(const Tensor *tensor)
{
    bool has_half_bytes = code_bits(tensor->format) == 4;

    return tensor_size(tensor) - (has_half_bytes ? tensor->rows * tensor->columns / 2 : 0);
}

static void describe_score_head(size_t label_count, json_t *report)
{
    json_object_set_new(report, "score_labels",
                        label_count > 0 ? json_integer((json_int_t)label_count) : json_null());
}

static Status describe_weights(ModelFiles *files, json_t *report)
{
    const ModelData *data = model_files_data(files);
    json_t *dtypes = add_list(report, "dtypes");
    const Mixture *mixture = &data->config.mixture;
    size_t size = 0;
    size_t unchosen_size = 0;
    Digest digest;

    for (size_t site = 0; site < data->table.site_count; site++) {
        const ModuleData *module = &data->modules[site];

        size += memory_of(&module->weight) + memory_of(&module->bias);
        if (is_stack_of_experts(&data->table.modules[site])) {
            unchosen_size += (memory_of(&module->weight) + memory_of(&module->bias)) /
                             mixture->count * (mixture->count - mixture->chosen);
        }
        if (is_quantized(module->weight.format)) {
            set_string(report, "quantization", quantization_name(model_files_quantization(files)));
            add_once(dtypes, describe_format(module));
        } else if (tensor_exists(&module->weight)) {
            add_once(dtypes, json_string(dtype_name(module->weight.dtype)));
        }
    }
    set_size(report, "memory_bytes", size);
    if (mixture->count > 0) {
        set_size(report, "active_bytes", size - unchosen_size);
    }
    json_object_set_new(report, "lm_head", json_boolean(!data->config.lacks_lm_head));
    describe_score_head(data->config.label_count, report);

    TRY(model_files_finish(files, &digest));
    set_string(report, "digest", digest_hex(&digest).text);
    return success();
}

static void describe_end_tokens(const IdList *ids, json_t *report)
{
    json_t *list = add_list(report, "end_tokens");

    for (size_t index = 0; index < ids->count; index++) {
        add_once(list, json_integer(ids->items[index]));
    }
}

static void describe_vocabulary(const Vocabulary *vocabulary, json_t *report)
{
    json_object_set_new(report, "tokenizer_size",
                        vocabulary != NULL ? json_integer((json_int_t)vocabulary_size(vocabulary))
                                           : json_null());
}

/*
 * Describes the text format of a model's folder, or of `adapter` on that model if it is not NULL.
 */
static Status describe_text_format(const char *folder, const AdapterSource *adapter, json_t *report)
{
    TextFormat *model = NULL;
    TextFormat *own = NULL;

    TRY(text_format_of_model(folder, text_of(""), &model));
    Status status =
        adapter != NULL ? text_format_of_adapter(model, adapter->text_files, &own) : success();

    if (!failed(status)) {
        const TextFormat *format = own != NULL ? own : model;

        describe_end_tokens(text_format_end_tokens(format), report);
        describe_vocabulary(text_format_vocabulary(format), report);
        text_format_warn(model, folder);
    }
    text_format_release(own);
    text_format_release(model);
    return status;
}

static Status report_on_model(const char *name, json_t *report)
{
    Path folder;
    ModelConfig config;
    ModelFiles *files = NULL;

    TRY(hub_resolve(name, NULL, &folder));
    set_string(report, "kind", "model");

    /* The shape is worth showing even if the weights turn out to be unfit. */
    Status opened = model_files_open(folder.text, 0, (Progress){0}, &files);
    if (failed(opened)) {
        if (!failed(model_config_read(folder.text, &config, NULL))) {
            describe_config(&config, report);
        }
        return opened;
    }

    describe_config(&model_files_data(files)->config, report);
    Status status = describe_weights(files, report);
    model_files_close(files);

    TRY(status);
    return describe_text_format(folder.text, NULL, report);
}

/* Returns the last part of a module's name, or the last two for a stack of experts. */
static const char *short_name(const Module *module, const char *name)
{
    const char *dot = strrchr(name, '.');

    if (is_stack_of_experts(module)) {
        return strstr(name, "experts.");
    }
    return dot != NULL ? dot + 1 : name;
}

static void describe_update(const AdapterFiles *files, size_t site, json_t *report, size_t *size)
{
    static const char *const features[ROLE_COUNT] = {
        [ROLE_LORA_A] = "lora",
        [ROLE_LORA_B] = "lora",
        [ROLE_LORA_B_BIAS] = "lora_bias",
        [ROLE_MAGNITUDE] = "dora",
        [ROLE_WEIGHT] = "own_weights",
        [ROLE_BIAS] = "own_biases",
        [ROLE_TOKEN_ROWS] = "trainable_tokens",
    };
    const Module *module = &files->table.modules[site];
    ModuleUpdate *update = &files->data.updates[site];
    ModuleName name = module_name(module, "");

    for (Role role = 0; role < ROLE_COUNT; role++) {
        const Tensor *tensor = update_tensor(update, role);
        if (!tensor_exists(tensor)) {
            continue;
        }

        if (role != ROLE_LORA_A || !shares_gate_a(&files->data, &files->table, site)) {
            *size += tensor_size(tensor);
        }
        add_once(json_object_get(report, "targets"), json_string(short_name(module, name.text)));
        add_once(json_object_get(report, "features"), json_string(features[role]));
        add_once(json_object_get(report, "dtypes"), json_string(dtype_name(tensor->dtype)));
        if (module_traits(module->kind)->is_in_layer) {
            add_once(json_object_get(report, "layers"), json_integer((json_int_t)module->layer));
        }
    }

    if (tensor_exists(&update->lora_a)) {
        add_once(json_object_get(report, "ranks"), json_integer((json_int_t)update_rank(update)));
        add_once(json_object_get(report, "scales"), json_real(update->scale));
    }
}

static void describe_invocation(const IdList *invocation, json_t *report)
{
    if (invocation->count == 0) {
        return;
    }

    json_object_set_new(report, "invocation_tokens",
                        ids_to_json(invocation->items, invocation->count));
    add_once(json_object_get(report, "features"), json_string("activated"));
}

static void describe_base_model(const AdapterFiles *files, json_t *report)
{
    json_object_set_new(report, "base_model",
                        files->base_model[0] != '\0' ? json_string(files->base_model)
                                                     : json_null());
    json_object_set_new(report, "base_model_matches",
                        files->base_verdict != NAMES_DO_NOT_TELL
                            ? json_boolean(files->base_verdict == NAMES_AGREE)
                            : json_null());
}

/* An adapter can be checked against a config alone, but only the weights show the base's heads. */
static Status read_base_config(const char *folder, ModelConfig *config)
{
    Shards shards = {0};

    TRY(model_config_read(folder, config, NULL));
    Status status =
        failed(shards_open(folder, &shards)) ? success() : model_heads_find(&shards, config);

    shards_close(&shards);
    return status;
}

static Status report_on_adapter(const AdapterSource *source, const char *base, json_t *report)
{
    static const char *const lists[] = {"ranks",  "scales",   "targets",
                                        "layers", "features", "dtypes"};
    Path folder;
    ModelConfig config;
    AdapterFiles files;
    size_t size = 0;

    set_string(report, "kind", "adapter");
    json_object_set_new(report, "checked_against_model", json_boolean(base != NULL));
    if (base != NULL) {
        TRY(hub_resolve(base, NULL, &folder));
        TRY(read_base_config(folder.text, &config));
    }
    Status status = adapter_files_load(source, base != NULL ? &config : NULL, &files);

    describe_base_model(&files, report);
    TRY(status);
    for (size_t index = 0; index < COUNT_OF(lists); index++) {
        add_list(report, lists[index]);
    }
    for (size_t site = 0; site < files.data.site_count; site++) {
        describe_update(&files, site, report, &size);
    }
    set_size(report, "memory_bytes", size);
    describe_score_head(files.data.updates[files.table.score].weight.rows, report);
    describe_invocation(&files.data.invocation, report);

    /* On a tied base the head may share in an update, which the digest then shows. */
    if (base != NULL) {
        char handle[24]; /* The handle is a string, since JSON's numbers are too narrow for it. */
        snprintf(handle, sizeof handle, "%" PRIu64, adapter_handle(&files.data.digest));
        set_string(report, "digest", digest_hex(&files.data.digest).text);
        set_string(report, "handle", handle);
    }
    adapter_files_free(&files);
    return base != NULL ? describe_text_format(folder.text, source, report) : success();
}

static Status report_on_model_config(json_t *object, json_t *report)
{
    ModelConfig config;
    Quantization quantization;
    IdList end_tokens = {0};

    set_string(report, "kind", "model config");
    TRY(model_config_parse(object, &config));
    describe_config(&config, report);
    TRY(quantization_parse(object, &quantization));
    if (quantization_name(&quantization) != NULL) {
        set_string(report, "quantization", quantization_name(&quantization));
    }

    Status status = end_tokens_parse(object, &end_tokens);
    describe_end_tokens(&end_tokens, report);
    id_list_free(&end_tokens);
    return status;
}

static Status report_on_json(void *report, json_t *object)
{
    if (json_field(object, "model_type") != NULL) {
        return report_on_model_config(object, report);
    }

    if (json_is_object(json_field(object, "model"))) {
        Tokenizer *tokenizer = NULL;
        set_string(report, "kind", "tokenizer");
        TRY(tokenizer_parse(object, &(TokenizerConfig){0}, &tokenizer));
        describe_vocabulary(tokenizer_vocabulary(tokenizer), report);
        tokenizer_destroy(tokenizer);
        return success();
    }

    AdapterConfig config;
    set_string(report, "kind", "adapter config");
    Status status = adapter_config_read(object, &config);
    if (!failed(status)) {
        adapter_config_warn_of_labels(&config, "adapter_config.json");
        set_size(report, "rank", config.rank);
        json_object_set_new(report, "alpha", json_real(config.alpha));
        json_object_set_new(report, "rslora", json_boolean(config.use_rslora));
        json_object_set_new(report, "dora", json_boolean(config.use_dora));
        json_object_set(report, "targets", json_field(object, "target_modules"));
    }
    adapter_config_free(&config);
    return status;
}

Status report_on(const char *path, const char *base, const AdapterOptions *options, json_t *report)
{
    bool is_file = folder_has("", path) && !is_folder(path);

    if (is_file && ends_with(path, ".json")) {
        return json_use_file(path, MAX_TOKENIZER_SIZE, report_on_json, report);
    }

    /* Some trainers leave the base model's config.json in an adapter's folder. */
    bool is_adapter = is_file || base != NULL || folder_has(path, "adapter_config.json") ||
                      (is_folder(path) && !folder_has(path, "config.json"));
    if (!is_adapter) {
        return report_on_model(path, report);
    }

    TextFiles text_files = {0};
    AdapterSource source = {path, .text_files = &text_files, .options = *options};
    Status status = report_on_adapter(&source, base, report);

    text_files_free(&text_files);
    return status;
}
