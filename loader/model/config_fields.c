#include "loader/model/config_fields.h"

#include <stdio.h>

#include "common/log.h"
#include "loader/files/shards.h"

/* Fields that every family reads. */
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

/* Fields that change the model when they are set. Only a family that reads one may have it. */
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

Status config_check_choice(const json_t *object, const char *name, const char *choices,
                           const char *remedy)
{
    const json_t *field = json_field(object, name);

    return field == NULL || name_in(json_text(field).data, choices)
               ? success()
               : json_unsupported_field(object, name, remedy);
}

Status config_require_size(const json_t *object, const char *name, size_t most, size_t *value)
{
    if (json_field(object, name) == NULL && *value == 0) {
        return json_wrong_field(object, name, "a whole number");
    }
    return json_get_size(object, name, most, value);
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

    for (size_t layer = 0; layer < json_array_size(types); layer++) {
        has_mamba |=
            name_in(json_text(json_array_get(types, layer)).data, "mamba linear_attention");
    }
    if (has_mamba) {
        return failure(STATUS_UNIMPLEMENTED,
                       "the model has Mamba layers, which are not supported; use one whose "
                       "'layer_types' are all attention, such as granite-4.0-micro");
    }
    return config_check_choice(object, "normalization_function", "rmsnorm",
                               "it must be \"rmsnorm\"");
}

Status config_refuse_fields(const json_t *object, const Family *family)
{
    TRY(check_architectures(object));
    TRY(family->is_hybrid ? check_hybrid(object) : success());
    if (!json_is_unset(json_field(object, "auto_map")) && !family->has_obsolete_code) {
        return json_unsupported_field(
            object, "auto_map",
            "the model brings its own code; remove the field if it is the standard model");
    }
    for (size_t index = 0; index < COUNT_OF(refused_fields); index++) {
        if (!json_is_unset(json_field(object, refused_fields[index].name)) &&
            !family_reads(family, refused_fields[index].name)) {
            return json_unsupported_field(object, refused_fields[index].name,
                                          refused_fields[index].remedy);
        }
    }
    TRY(config_check_choice(object, "transformers_weights", SINGLE_SHARD_FILE " " SHARD_INDEX_FILE,
                            "give the weights their usual name, and remove the field"));

    /* With "vision", only the tokens of an image see those after them. */
    if (family_reads(family, "use_bidirectional_attention")) {
        TRY(config_check_choice(object, "use_bidirectional_attention", "vision",
                                "the model must be a causal decoder"));
    }
    if (json_is_false(json_field(object, "is_causal"))) {
        return json_unsupported_field(object, "is_causal", "the model must be a causal decoder");
    }
    return success();
}

void config_warn_of_other_fields(json_t *object, const Family *family)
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

Status config_get_flag(const json_t *object, const Family *family, const char *name, bool *value)
{
    return family_reads(family, name) ? json_get_bool(object, name, value) : success();
}

Status config_get_count(const json_t *object, const Family *family, const char *name, size_t most,
                        size_t *value)
{
    const json_t *field = family_reads(family, name) ? json_field(object, name) : NULL;
    char expected[64];

    snprintf(expected, sizeof expected, "a whole number from 0 to %zu", most);
    return field == NULL || json_as_index(field, most, value)
               ? success()
               : json_wrong_field(object, name, expected);
}
