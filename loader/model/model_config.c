#include "loader/model/model_config.h"

#include <stdlib.h>

#include "common/log.h"
#include "loader/files/hub.h"
#include "loader/files/json_file.h"
#include "loader/files/shards.h"
#include "loader/model/family.h"
#include "loader/model/mixture_config.h"
#include "loader/model/model_name.h"
#include "loader/model/rope.h"

enum {
    MAX_HEADS = 512,
};

/* Fields that are read here or in rope.c. */
static const char applied_fields[] =
    "model_type vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads "
    "num_key_value_heads head_dim max_position_embeddings rms_norm_eps hidden_act "
    "tie_word_embeddings eos_token_id attention_bias mlp_bias sliding_window use_sliding_window "
    "max_window_layers layer_types rope_theta rope_scaling rope_parameters partial_rotary_factor "
    "original_max_position_embeddings is_causal transformers_weights auto_map "
    "quantization_config";

/* Labels, training settings and generation defaults. None changes the logits. */
static const char harmless_fields[] =
    "_name_or_path architectures transformers_version transformers.js_config is_llama_config "
    "unsloth_version unsloth_fixed dtype torch_dtype use_cache attention_dropout initializer_range "
    "pretraining_tp bos_token_id pad_token_id _attn_implementation_autoset return_dict "
    "chunk_size_feed_forward id2label label2id max_length min_length num_beams num_beam_groups "
    "diversity_penalty temperature top_k top_p typical_p do_sample repetition_penalty "
    "length_penalty no_repeat_ngram_size encoder_no_repeat_ngram_size num_return_sequences "
    "tie_encoder_decoder cache_implementation embd_pdrop resid_pdrop _sliding_window_pattern "
    "problem_type num_labels sliding_window_size full_attn_mod interpolate_factor "
    "output_router_logits router_aux_loss_coef router_jitter_noise";

/* Fields that change the model when they are set. */
static const struct {
    const char *name;
    const char *remedy;
} refused_fields[] = {
    {"use_bidirectional_attention", "the model must be a causal decoder"},
    {"attention_chunk_size", "attention must be full or sliding"},
    {"rope_interleaved", "convert the weights to transformers' RoPE order"},
    {"per_layer_config", "all layers must have the same settings"},
    {"configuration_files", "put the file that applies in the place of config.json"},
    {"pruned_heads", "use the unpruned model"},
    {"is_encoder_decoder", "the model must be a decoder"},
    {"add_cross_attention", "the model must be a decoder"},
};

static Status check_choice(const json_t *object, const char *name, const char *choices,
                           const char *remedy)
{
    const json_t *field = json_field(object, name);

    return field == NULL || name_in(json_text(field).data, choices)
               ? success()
               : json_unsupported_field(object, name, remedy);
}

static Status check_architectures(const json_t *object)
{
    const json_t *classes = json_field(object, "architectures");

    for (size_t index = 0; index < json_array_size(classes); index++) {
        const char *name = json_text(json_array_get(classes, index)).data;
        const char *problem = family_class_problem(name);

        if (problem != NULL) {
            return failure(STATUS_UNIMPLEMENTED, "'architectures' has '%.100s': %s", name, problem);
        }
    }
    return success();
}

static Status check_hybrid(const json_t *object)
{
    const json_t *types = json_field(object, "layer_types");
    bool has_mamba = types == NULL;
    size_t experts = 0;

    for (size_t layer = 0; layer < json_array_size(types); layer++) {
        has_mamba |=
            name_in(json_text(json_array_get(types, layer)).data, "mamba linear_attention");
    }
    if (has_mamba) {
        return failure(STATUS_UNIMPLEMENTED,
                       "the model has Mamba layers, which are not supported; use one whose "
                       "'layer_types' are all attention, such as granite-4.0-micro");
    }
    if (!json_as_index(json_field(object, "num_local_experts"), 0, &experts)) {
        return json_unsupported_field(object, "num_local_experts",
                                      "it must be 0, since experts cannot run beside a shared MLP");
    }
    return check_choice(object, "normalization_function", "rmsnorm", "it must be \"rmsnorm\"");
}

static Status check_refused_fields(const json_t *object, const Family *family)
{
    TRY(check_architectures(object));
    TRY(family->is_hybrid ? check_hybrid(object) : success());
    if (!json_is_unset(json_field(object, "auto_map")) && !family->has_obsolete_code) {
        return json_unsupported_field(
            object, "auto_map",
            "the model brings its own code; remove the field if it is the standard model");
    }
    for (size_t index = 0; index < COUNT_OF(refused_fields); index++) {
        if (!json_is_unset(json_field(object, refused_fields[index].name))) {
            return json_unsupported_field(object, refused_fields[index].name,
                                          refused_fields[index].remedy);
        }
    }
    TRY(check_choice(object, "transformers_weights", SINGLE_SHARD_FILE " " SHARD_INDEX_FILE,
                     "give the weights their usual name, and remove the field"));
    if (json_is_false(json_field(object, "is_causal"))) {
        return json_unsupported_field(object, "is_causal", "the model must be a causal decoder");
    }
    return success();
}

/* Other fields get only a warning, since transformers ignores them and tools leave many behind. */
static void warn_of_other_fields(json_t *object, const Family *family)
{
    const char *name = NULL;
    json_t *value = NULL;

    json_object_foreach (object, name, value) {
        if (!json_is_unset(value) && !name_in(name, applied_fields) &&
            !name_in(name, harmless_fields) && !family_reads(family, name)) {
            log_warning("config.json: '%.200s' is no setting of this kind of model, so it has "
                        "no effect",
                        name);
        }
    }
}

/* On entry `value` holds the family's default, or 0 if the field is required. */
static Status require_size(const json_t *object, const char *name, size_t most, size_t *value)
{
    if (json_field(object, name) == NULL && *value == 0) {
        return json_wrong_field(object, name, "a whole number");
    }
    return json_get_size(object, name, most, value);
}

static size_t default_if_absent(const json_t *object, const char *name, size_t family_default,
                                size_t otherwise)
{
    return json_object_get(object, name) == NULL && family_default > 0 ? family_default : otherwise;
}

static Status parse_heads(const json_t *object, const Family *family, ModelConfig *config)
{
    TRY(require_size(object, "num_attention_heads", MAX_HEADS, &config->query_heads));

    config->kv_heads = default_if_absent(object, "num_key_value_heads", family->defaults.kv_heads,
                                         config->query_heads);
    TRY(json_get_size(object, "num_key_value_heads", MAX_HEADS, &config->kv_heads));
    if (config->query_heads % config->kv_heads != 0) {
        return json_wrong_field(object, "num_key_value_heads", "a divisor of num_attention_heads");
    }

    config->head_size = default_if_absent(object, "head_dim", family->defaults.head_size,
                                          config->hidden_size / config->query_heads);
    TRY(json_get_size(object, "head_dim", MAX_WIDTH, &config->head_size));
    if (config->head_size == 0 || config->head_size % 2 != 0 || config->head_size > MAX_HEAD_SIZE) {
        return failure(STATUS_UNIMPLEMENTED,
                       "'head_dim' comes to %zu, but must be even and from 2 to %d",
                       config->head_size, MAX_HEAD_SIZE);
    }
    return success();
}

static Status parse_biases(const json_t *object, const Family *family, ModelConfig *config)
{
    bool attention = false;
    bool mlp = false;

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
        attention || family->always_has_qkv_bias;
    has_bias[MODULE_OUTPUT] = attention && family->reads_attention_bias;
    has_bias[MODULE_GATE] = has_bias[MODULE_UP] = has_bias[MODULE_DOWN] = mlp;
    return success();
}

/* In spite of its name, "no_rope_layers" has a 1 for each layer that has RoPE. */
static Status parse_rope_layers(const json_t *object, const Family *family, ModelConfig *config)
{
    const json_t *list = json_field(object, "no_rope_layers");
    size_t period = family->defaults.no_rope_period;

    if (family_reads(family, "position_embedding_type")) {
        for (size_t layer = 0; layer < config->layer_count; layer++) {
            config->skips_rope[layer] = !json_field_is(object, "position_embedding_type", "rope");
        }
        return check_choice(object, "position_embedding_type", "rope nope",
                            "it must be \"rope\" or \"nope\"");
    }
    if (!family_reads(family, "no_rope_layers")) {
        return success();
    }
    if (list == NULL) {
        TRY(json_get_size(object, "no_rope_layer_interval", UINT32_MAX, &period));
    }

    for (size_t layer = 0; layer < config->layer_count; layer++) {
        size_t has_rope = (layer + 1) % period != 0;

        if (list != NULL && !json_as_index(json_array_get(list, layer), 1, &has_rope)) {
            return json_wrong_field(object, "no_rope_layers", "a list with 0 or 1 for each layer");
        }
        config->skips_rope[layer] = has_rope == 0;
    }
    return success();
}

static Status parse_layer_types(const json_t *object, ModelConfig *config)
{
    const json_t *types = json_field(object, "layer_types");

    if (json_array_size(types) != config->layer_count) {
        return json_wrong_field(object, "layer_types", "a list with an entry for each layer");
    }

    for (size_t layer = 0; layer < config->layer_count; layer++) {
        Text type = json_text(json_array_get(types, layer));

        config->slides[layer] = text_equals(type, text_of("sliding_attention"));
        if (config->slides[layer] ? config->window == 0
                                  : !name_in(type.data, "full_attention attention")) {
            return json_unsupported_field(object, "layer_types",
                                          "each must be full_attention or, in a model with a "
                                          "window, sliding_attention");
        }
    }
    return success();
}

/*
 * transformers saves what follows from a window's settings beside them. When someone then edits the
 * settings, what was saved wins.
 */
static void warn_of_lost_window(const json_t *object, const Family *family, const bool *wanted,
                                const ModelConfig *config)
{
    const json_t *wish = json_field(object, "use_sliding_window");
    bool any_slides = false;
    bool follows_settings = true;

    for (size_t layer = 0; layer < config->layer_count; layer++) {
        any_slides |= config->slides[layer];
        follows_settings &= config->slides[layer] == wanted[layer];
    }

    if (!follows_settings && (family->window == WINDOW_IF_ASKED || !any_slides)) {
        log_warning("config.json: 'layer_types' decides which layers slide, and differs from what "
                    "%s; remove it to use that",
                    family->window == WINDOW_IF_ASKED
                        ? "'use_sliding_window' and 'max_window_layers' ask for"
                        : "'sliding_window' asks for");
    } else if (json_is_boolean(wish) && json_is_true(wish) != (config->window > 0)) {
        log_warning("config.json: 'use_sliding_window' has no effect, since 'sliding_window' "
                    "gives %s window",
                    config->window > 0 ? "a" : "no");
    }
}

static Status parse_window(const json_t *object, const Family *family, ModelConfig *config)
{
    bool is_on = family->window == WINDOW_UNLESS_NULL;
    bool needs_no_rope = family->window == WINDOW_IF_ASKED_WITHOUT_ROPE;
    size_t first_layer = 0;
    size_t period = family->defaults.window_period;
    bool wanted[MAX_LAYERS] = {false};

    if (family->window == WINDOW_NEVER && json_field(object, "sliding_window") != NULL) {
        return json_unsupported_field(object, "sliding_window", "this family has no window");
    }
    if (family->window != WINDOW_NEVER && family->window != WINDOW_UNLESS_NULL) {
        TRY(json_get_bool(object, "use_sliding_window", &is_on));
    }
    if (family->window == WINDOW_IF_ASKED) {
        const json_t *first = json_field(object, "max_window_layers");

        first_layer = 28;
        if (first != NULL && !json_as_index(first, UINT32_MAX, &first_layer)) {
            return json_wrong_field(object, "max_window_layers", "a whole number");
        }
    }

    if (is_on) {
        config->window = default_if_absent(object, "sliding_window", family->defaults.window, 0);
        TRY(json_get_size(object, "sliding_window", UINT32_MAX, &config->window));
    }
    if (family_reads(family, "sliding_window_pattern")) {
        TRY(json_get_size(object, "sliding_window_pattern", UINT32_MAX, &period));
    }
    for (size_t layer = first_layer; layer < config->layer_count; layer++) {
        config->slides[layer] = wanted[layer] = config->window > 0 &&
                                                (period == 0 || (layer + 1) % period != 0) &&
                                                (!needs_no_rope || config->skips_rope[layer]);
    }
    if (json_field(object, "layer_types") != NULL) {
        TRY(parse_layer_types(object, config));
    }

    warn_of_lost_window(object, family, wanted, config);
    return success();
}

static Status parse_activation(const json_t *object, const Family *family, ModelConfig *config)
{
    const char *field = family->activation_field != NULL ? family->activation_field : "hidden_act";
    const char *name = json_text(json_field(object, field)).data;

    if (json_field(object, field) != NULL) {
        config->activation = name_in(name, "silu swish") ? ACTIVATION_SILU : ACTIVATION_GELU;
    }
    return check_choice(object, field, "silu swish gelu_pytorch_tanh gelu_new",
                        "it must be \"silu\" or \"gelu_pytorch_tanh\"");
}

/* Leaves `value` as it is if the family has no such field. */
static Status parse_scale(const json_t *object, const Family *family, const char *name,
                          double *value)
{
    if (!family_reads(family, name) || json_field(object, name) == NULL) {
        return success();
    }
    TRY(json_get_number(object, name, value));
    return *value >= 1e-9 && *value <= 1e9
               ? success()
               : json_wrong_field(object, name, "a positive number from 1e-9 to 1e9");
}

/* Null turns off a cap that the family has by default. */
static Status parse_cap(const json_t *object, const Family *family, const char *name,
                        double family_default, float *cap)
{
    double value = json_object_get(object, name) == NULL ? family_default : 0;

    TRY(parse_scale(object, family, name, &value));
    *cap = (float)value;
    return success();
}

static Status parse_scales(const json_t *object, const Family *family, ModelConfig *config)
{
    Scales *scales = &config->scales;
    double embedding = family->scales_embedding ? sqrt((double)config->hidden_size) : 1;
    double attention = 1;
    double attention_square = 256; /* Gemma divides scores by the square root of this. */
    double residual = 1;
    double logit_divisor = 1;

    TRY(parse_scale(object, family, "embedding_multiplier", &embedding));
    TRY(parse_scale(object, family, "attention_multiplier", &attention));
    TRY(parse_scale(object, family, "query_pre_attn_scalar", &attention_square));
    TRY(parse_scale(object, family, "residual_multiplier", &residual));
    TRY(parse_scale(object, family, "logits_scaling", &logit_divisor));

    *scales = usual_scales(config->head_size);
    scales->embedding = (float)embedding;
    scales->residual = (float)residual;
    scales->logits = (float)(1 / logit_divisor);
    scales->norm_offset = family->has_centred_norms ? 1 : 0;

    if (family_reads(family, "attention_multiplier")) {
        scales->attention = (float)attention;
    } else if (family_reads(family, "query_pre_attn_scalar")) {
        scales->attention = (float)(1 / sqrt(attention_square));
    }

    TRY(parse_cap(object, family, "attn_logit_softcapping", family->defaults.attention_cap,
                  &scales->attention_cap));
    return parse_cap(object, family, "final_logit_softcapping", family->defaults.logit_cap,
                     &scales->logit_cap);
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
        .may_be_multimodal = outer->may_be_multimodal,
        .naming = family->naming,
    };
}

static Status parse_settings(json_t *object, const Family *family, ModelConfig *config)
{
    double epsilon = family->defaults.norm_epsilon > 0 ? family->defaults.norm_epsilon : 1e-6;
    const char *mlp_field = family_reads(family, "shared_intermediate_size")
                                ? "shared_intermediate_size"
                                : "intermediate_size";

    TRY(check_refused_fields(object, family));
    TRY(parse_activation(object, family, config));
    warn_of_other_fields(object, family);

    TRY(require_size(object, "vocab_size", MAX_VOCAB_SIZE, &config->vocab_size));
    TRY(require_size(object, "hidden_size", MAX_WIDTH, &config->hidden_size));
    TRY(require_size(object, mlp_field, MAX_WIDTH, &config->intermediate_size));
    TRY(require_size(object, "num_hidden_layers", MAX_LAYERS, &config->layer_count));
    TRY(json_get_size(object, "max_position_embeddings", MAX_CONTEXT, &config->max_context));
    TRY(mixture_parse(object, family, config));
    TRY(parse_heads(object, family, config));
    TRY(parse_biases(object, family, config));
    TRY(parse_rope_layers(object, family, config));
    TRY(parse_window(object, family, config));
    TRY(parse_scales(object, family, config));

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
    TRY(check_refused_fields(object, outer));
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
