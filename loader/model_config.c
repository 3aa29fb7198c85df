#include "loader/model_config.h"

#include <stdlib.h>

#include "common/log.h"
#include "loader/hub.h"
#include "loader/model_name.h"
#include "loader/rope.h"
#include "loader/shards.h"

enum {
    MAX_WIDTH = 1 << 18,
    MAX_HEADS = 512,
};

/* What transformers assumes for each "model_type". */
typedef struct {
    const char *name;
    size_t default_context;
    size_t default_kv_heads;  /* Where the field is absent, rather than null. */
    size_t default_head_size; /* The same. */
    enum {
        WINDOW_NEVER,
        WINDOW_UNLESS_NULL,
        WINDOW_IF_ASKED
    } window;
    bool reads_attention_bias;
    bool reads_mlp_bias;
    bool always_has_qkv_bias;
    bool has_head_norms;
} Family;

static const Family families[] = {
    {"llama", 2048, .reads_attention_bias = true, .reads_mlp_bias = true},
    {"mistral", 131072, 8, .window = WINDOW_UNLESS_NULL},
    {"qwen2", 32768, 32, .window = WINDOW_IF_ASKED, .always_has_qkv_bias = true},
    {"qwen3", 32768, 32, 128, WINDOW_IF_ASKED, .reads_attention_bias = true,
     .has_head_norms = true},
};

/* Fields that are read here or in rope.c. */
static const char applied_fields[] =
    "model_type vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads "
    "num_key_value_heads head_dim max_position_embeddings rms_norm_eps hidden_act "
    "tie_word_embeddings eos_token_id attention_bias mlp_bias sliding_window use_sliding_window "
    "max_window_layers layer_types rope_theta rope_scaling rope_parameters partial_rotary_factor "
    "original_max_position_embeddings is_causal transformers_weights";

/* Labels, training settings and generation defaults. None changes the logits. */
static const char harmless_fields[] =
    "_name_or_path architectures transformers_version transformers.js_config is_llama_config "
    "unsloth_version unsloth_fixed dtype torch_dtype use_cache attention_dropout initializer_range "
    "pretraining_tp bos_token_id pad_token_id _attn_implementation_autoset return_dict "
    "chunk_size_feed_forward id2label label2id max_length min_length num_beams num_beam_groups "
    "diversity_penalty temperature top_k top_p typical_p do_sample repetition_penalty "
    "length_penalty no_repeat_ngram_size encoder_no_repeat_ngram_size num_return_sequences "
    "tie_encoder_decoder";

/* Fields that change the model when they are set. */
static const struct {
    const char *name;
    const char *remedy;
} refused_fields[] = {
    {"quantization_config", "use the unquantised model"},
    {"auto_map", "the model brings its own code; remove the field if it is the standard model"},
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

static Status check_fields(json_t *object)
{
    for (size_t index = 0; index < COUNT_OF(refused_fields); index++) {
        if (!json_is_unset(json_field(object, refused_fields[index].name))) {
            return json_unsupported_field(object, refused_fields[index].name,
                                          refused_fields[index].remedy);
        }
    }
    TRY(check_choice(object, "hidden_act", "silu swish", "it must be \"silu\""));
    TRY(check_choice(object, "transformers_weights", SINGLE_SHARD_FILE " " SHARD_INDEX_FILE,
                     "give the weights their usual name, and remove the field"));
    if (json_is_false(json_field(object, "is_causal"))) {
        return json_unsupported_field(object, "is_causal", "the model must be a causal decoder");
    }

    /* transformers' own classes read no other field, and tools leave many behind. */
    const char *name = NULL;
    json_t *value = NULL;
    json_object_foreach (object, name, value) {
        if (!json_is_unset(value) && !name_in(name, applied_fields) &&
            !name_in(name, harmless_fields)) {
            log_warning("config.json: '%.200s' is no setting of this kind of model, so it has "
                        "no effect",
                        name);
        }
    }
    return success();
}

static Status require_size(const json_t *object, const char *name, size_t most, size_t *value)
{
    if (json_field(object, name) == NULL) {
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

    config->kv_heads = default_if_absent(object, "num_key_value_heads", family->default_kv_heads,
                                         config->query_heads);
    TRY(json_get_size(object, "num_key_value_heads", MAX_HEADS, &config->kv_heads));
    if (config->query_heads % config->kv_heads != 0) {
        return json_wrong_field(object, "num_key_value_heads", "a divisor of num_attention_heads");
    }

    config->head_size = default_if_absent(object, "head_dim", family->default_head_size,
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

    for (ModuleKind kind = MODULE_QUERY; kind <= MODULE_DOWN; kind++) {
        if (family->always_has_qkv_bias) {
            config->has_bias[kind] = kind < MODULE_OUTPUT;
        } else {
            config->has_bias[kind] = kind <= MODULE_OUTPUT ? attention : mlp;
        }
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
                                  : !text_equals(type, text_of("full_attention"))) {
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
static void warn_of_lost_window(const json_t *object, const Family *family, size_t first_layer,
                                const ModelConfig *config)
{
    const json_t *wish = json_field(object, "use_sliding_window");
    bool any_slides = false;
    bool follows_settings = true;

    for (size_t layer = 0; layer < config->layer_count; layer++) {
        any_slides |= config->slides[layer];
        follows_settings &= config->slides[layer] == (config->window > 0 && layer >= first_layer);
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
    size_t first_layer = 0;

    if (family->window == WINDOW_NEVER && json_field(object, "sliding_window") != NULL) {
        return json_unsupported_field(object, "sliding_window", "this family has no window");
    }
    if (family->window == WINDOW_IF_ASKED) {
        const json_t *first = json_field(object, "max_window_layers");

        TRY(json_get_bool(object, "use_sliding_window", &is_on));
        first_layer = 28;
        if (first != NULL && !json_as_index(first, UINT32_MAX, &first_layer)) {
            return json_wrong_field(object, "max_window_layers", "a whole number");
        }
    }

    if (is_on) {
        config->window = default_if_absent(object, "sliding_window", 4096, 0);
        TRY(json_get_size(object, "sliding_window", UINT32_MAX, &config->window));
    }
    for (size_t layer = first_layer; layer < config->layer_count; layer++) {
        config->slides[layer] = config->window > 0;
    }
    if (json_field(object, "layer_types") != NULL) {
        TRY(parse_layer_types(object, config));
    }

    warn_of_lost_window(object, family, first_layer, config);
    return success();
}

static const Family *find_family(const json_t *object)
{
    for (size_t index = 0; index < COUNT_OF(families); index++) {
        if (json_field_is(object, "model_type", families[index].name)) {
            return &families[index];
        }
    }
    return NULL;
}

Status model_config_parse(json_t *object, ModelConfig *config)
{
    const Family *family = find_family(object);
    double epsilon = 1e-6;

    if (family == NULL) {
        return json_unsupported_field(object, "model_type",
                                      "it must be llama, mistral, qwen2 or qwen3");
    }
    TRY(check_fields(object));

    *config = (ModelConfig){
        .names[NAME_FROM_CONFIG] =
            model_name_of(json_text(json_field(object, "_name_or_path")).data),
        .family = family->name,
        .max_context = family->default_context,
        .has_head_norms = family->has_head_norms,
    };
    TRY(require_size(object, "vocab_size", MAX_VOCAB_SIZE, &config->vocab_size));
    TRY(require_size(object, "hidden_size", MAX_WIDTH, &config->hidden_size));
    TRY(require_size(object, "intermediate_size", MAX_WIDTH, &config->intermediate_size));
    TRY(require_size(object, "num_hidden_layers", MAX_LAYERS, &config->layer_count));
    TRY(json_get_size(object, "max_position_embeddings", MAX_CONTEXT, &config->max_context));
    TRY(json_get_bool(object, "tie_word_embeddings", &config->tied_head));
    TRY(parse_heads(object, family, config));
    TRY(parse_biases(object, family, config));
    TRY(parse_window(object, family, config));

    TRY(json_get_number(object, "rms_norm_eps", &epsilon));
    if (epsilon <= 0) {
        return json_wrong_field(object, "rms_norm_eps", "positive");
    }
    config->norm_epsilon = (float)epsilon;

    TRY(rope_parse(object, config));
    return success();
}

static Status use_config(void *config, json_t *object)
{
    return model_config_parse(object, config);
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
    log_warning("%s also holds an adapter, which is no part of the model; to use it, load the "
                "folder as an adapter too",
                folder);
    return success();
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

Status model_config_read(const char *folder, ModelConfig *config)
{
    Path path;

    TRY(status_within(folder, check_folder(folder)));
    TRY(path_join(folder, "config.json", &path));
    TRY(json_use_file(path.text, MAX_CONFIG_SIZE, use_config, config));
    name_after_folder(folder, config);
    return success();
}
