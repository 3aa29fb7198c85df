#include "loader/model/model_config.h"

#include <stdlib.h>

#include "loader/files/hub.h"
#include "loader/files/json_file.h"
#include "loader/files/shards.h"
#include "loader/model/attention_config.h"
#include "loader/model/config_fields.h"
#include "loader/model/delta_net_config.h"
#include "loader/model/mixture_config.h"
#include "loader/model/model_name.h"
#include "loader/model/rope.h"
#include "loader/model/scale_config.h"

static Status parse_biases(const json_t *object, const Family *family, ModelConfig *config)
{
    bool attention = family->defaults.attention_bias;
    bool mlp = false;
    bool qkv = family->always_has_qkv_bias;

    TRY(config_get_flag(object, family, "qkv_bias", &qkv));
    TRY(json_get_bool(object, "attention_bias", &attention));
    TRY(json_get_bool(object, "mlp_bias", &mlp));
    if (attention && !family->reads_attention_bias && !family->always_has_qkv_bias) {
        return json_unsupported_field(object, "attention_bias", "this family has no such bias");
    }
    if (mlp && !family->reads_mlp_bias) {
        return json_unsupported_field(object, "mlp_bias", "this family has no such bias");
    }

    bool *has_bias = config->has_bias;
    has_bias[MODULE_QUERY] = has_bias[MODULE_KEY] = has_bias[MODULE_VALUE] =
        (attention && family->reads_attention_bias) || qkv;
    has_bias[MODULE_OUTPUT] = attention && family->reads_attention_bias;
    has_bias[MODULE_GATE] = has_bias[MODULE_UP] = has_bias[MODULE_DOWN] = mlp;
    has_bias[MODULE_ROUTER] = has_bias[MODULE_EXPERT_GATE] = has_bias[MODULE_EXPERT_UP] =
        has_bias[MODULE_EXPERT_DOWN] = family->has_expert_biases;
    return success();
}

static Status parse_activation(const json_t *object, const Family *family, ModelConfig *config)
{
    const char *field = family->activation_field != NULL ? family->activation_field : "hidden_act";
    const char *name = json_text(json_field(object, field)).data;

    if (json_field(object, field) != NULL) {
        config->activation = name_in(name, "silu swish") ? ACTIVATION_SILU : ACTIVATION_GELU;
    }
    return config_check_choice(object, field, "silu swish gelu_pytorch_tanh gelu_new",
                               "it must be \"silu\" or \"gelu_pytorch_tanh\"");
}

static Status parse_layer_embeddings(const json_t *object, const Family *family,
                                     ModelConfig *config)
{
    static const char vocab_field[] = "vocab_size_per_layer_input";

    TRY(config_get_count(object, family, "hidden_size_per_layer_input",
                         MAX_WIDTH / config->layer_count, &config->layer_embedding_size));
    if (config->layer_embedding_size == 0) {
        return success();
    }

    config->layer_embedding_vocab = family->defaults.vocab_size;
    TRY(json_get_size(object, vocab_field, MAX_VOCAB_SIZE, &config->layer_embedding_vocab));
    if (config->layer_embedding_vocab < config->vocab_size) {
        return failure(STATUS_INVALID_ARGUMENT,
                       "'%s' is %zu, so some of the %zu tokens have no embeddings for the layers; "
                       "resize both tables",
                       vocab_field, config->layer_embedding_vocab, config->vocab_size);
    }
    return success();
}

/* `outer` is the family of the whole config, and `family` that of its text model. */
static ModelConfig default_config(const Family *outer, const Family *family)
{
    const Defaults *defaults = &family->defaults;

    return (ModelConfig){
        .family = outer->name,
        .vocab_size = defaults->vocab_size,
        .hidden_size = defaults->hidden_size,
        .intermediate_size = defaults->intermediate_size,
        .layer_count = defaults->layer_count,
        .query_heads = defaults->query_heads,
        .max_context = defaults->context,
        .activation = defaults->activation,
        .tied_head = outer->defaults.tied_head,
        .has_head_norms = family->has_head_norms,
        .has_post_norms = family->has_post_norms,
        .is_fused = family->is_fused,
        .has_fused_mlp = family->has_fused_mlp,
        .may_transpose_experts = family->may_transpose_experts,
        .interleaves_experts = family->interleaves_experts,
        .gates_attention = family->gates_attention,
        .has_sinks = family->has_sinks,
        .normalizes_values = family->normalizes_values,
        .has_layer_scalars = family->has_layer_scalars,
        .layer_embedding_size = defaults->layer_embedding_size,
        .may_be_multimodal = outer->may_be_multimodal,
        .naming = family->naming,
    };
}

static Status parse_settings(json_t *object, const Family *family, ModelConfig *config)
{
    double epsilon = family->defaults.norm_epsilon > 0 ? family->defaults.norm_epsilon : 1e-6;
    const char *mlp_field = family->is_hybrid ? "shared_intermediate_size" : "intermediate_size";

    TRY(config_refuse_fields(object, family));
    TRY(parse_activation(object, family, config));
    config_warn_of_other_fields(object, family);

    TRY(config_require_size(object, "vocab_size", MAX_VOCAB_SIZE, &config->vocab_size));
    TRY(config_require_size(object, "hidden_size", MAX_WIDTH, &config->hidden_size));
    TRY(config_require_size(object, mlp_field, MAX_WIDTH, &config->intermediate_size));
    TRY(config_require_size(object, "num_hidden_layers", MAX_LAYERS, &config->layer_count));
    TRY(json_get_size(object, "max_position_embeddings", MAX_CONTEXT, &config->max_context));
    TRY(parse_layer_embeddings(object, family, config));
    TRY(mixture_parse(object, family, config));
    TRY(delta_net_parse(object, family, config));
    TRY(attention_parse(object, family, config));
    TRY(parse_biases(object, family, config));
    TRY(scales_parse(object, family, config));

    TRY(json_get_number(object, "rms_norm_eps", &epsilon));
    if (epsilon <= 0) {
        return json_wrong_field(object, "rms_norm_eps", "positive");
    }
    config->norm_epsilon = (float)epsilon;
    return rope_parse(object, family, config);
}

Status model_config_parse(json_t *object, ModelConfig *config)
{
    const Family *outer = NULL;
    const Family *family = NULL;
    json_t *text_config = json_field(object, "text_config");

    TRY(family_find(object, &outer));
    TRY(status_within("text_config", family_find_text(text_config, outer, &family)));
    *config = default_config(outer, family);
    config->names[NAME_FROM_CONFIG] =
        model_name_of(json_text(json_field(object, "_name_or_path")).data);
    TRY(json_get_bool(object, "tie_word_embeddings", &config->tied_head));

    if (!outer->is_in_text_config) {
        return parse_settings(object, family, config);
    }
    if (!json_is_object(text_config)) {
        return json_wrong_field(object, "text_config", "an object");
    }
    TRY(config_refuse_fields(object, outer));
    return status_within("text_config", parse_settings(text_config, family, config));
}

typedef struct {
    ModelConfig *config;
    Quantization *quantization;
} Parsed;

static Status use_config(void *context, json_t *object)
{
    const Parsed *parsed = context;

    TRY(model_config_parse(object, parsed->config));
    return parsed->quantization != NULL ? quantization_parse(object, parsed->quantization)
                                        : success();
}

static Status check_folder(const char *folder)
{
    bool has_config = folder_has(folder, "config.json");
    bool has_weights =
        folder_has(folder, SINGLE_SHARD_FILE) || folder_has(folder, SHARD_INDEX_FILE);

    if (!folder_has(folder, "adapter_config.json")) {
        return has_config ? success() : hub_refuse_repository(folder);
    }

    /* Some trainers leave the base model's config.json in an adapter's folder. */
    if (!has_config || !has_weights) {
        return failure(STATUS_INVALID_ARGUMENT, "this is an adapter, not a model; name its base "
                                                "model, and load this folder as an adapter");
    }

    /* transformers would apply the adapter, but the weights may have been merged with it. */
    return failure(STATUS_INVALID_ARGUMENT,
                   "this model's folder also holds an adapter; move adapter_config.json and "
                   "adapter_model.safetensors to a folder of their own, and load that as an "
                   "adapter unless the model was merged with it");
}

static void name_after_folder(const char *folder, ModelConfig *config)
{
    Path path;

    if (realpath(folder, path.text) != NULL) {
        config->names[NAME_FROM_REAL_PATH] = model_name_of(path.text);
    }
    /* With "./" before it, a relative path cannot be taken for a hub name. */
    if (!failed(path_join(".", folder, &path))) {
        config->names[NAME_FROM_GIVEN_PATH] = model_name_of(path.text);
    }
}

Status model_config_read(const char *folder, ModelConfig *config, Quantization *quantization)
{
    Path path;

    TRY(status_within(folder, check_folder(folder)));
    TRY(path_join(folder, "config.json", &path));
    TRY(json_use_file(path.text, MAX_CONFIG_SIZE, use_config, &(Parsed){config, quantization}));
    name_after_folder(folder, config);

    if (quantization == NULL || quantization->method != METHOD_NONE ||
        !folder_has(folder, MODELOPT_CONFIG_FILE)) {
        return success();
    }
    TRY(path_join(folder, MODELOPT_CONFIG_FILE, &path));
    return json_use_file(path.text, MAX_CONFIG_SIZE, quantization_parse_modelopt_file,
                         quantization);
}
