#include "loader/model/mixture_config.h"

#include <float.h>

#include "loader/model/config_fields.h"

/* transformers 5 saves Qwen's "num_experts" as "num_local_experts", and reads either name. */
static Status parse_count(const json_t *object, const Family *family, size_t *count)
{
    const json_t *alias =
        family_reads(family, "num_experts") ? json_field(object, "num_experts") : NULL;
    const json_t *field = json_field(object, "num_local_experts");

    if (alias != NULL && field != NULL && !json_equal(alias, field)) {
        return json_wrong_field(object, "num_experts", "the same as 'num_local_experts'");
    }
    bool has_alias = alias != NULL || !family_reads(family, "num_local_experts");
    return config_require_size(object, has_alias ? "num_experts" : "num_local_experts", MAX_EXPERTS,
                               count);
}

static Status check_width(const char *name, size_t width)
{
    if (width % EXPERT_WIDTH_UNIT != 0) {
        return failure(STATUS_UNIMPLEMENTED,
                       "'%s' is %zu, but a model with experts needs a multiple of %d", name, width,
                       EXPERT_WIDTH_UNIT);
    }
    return success();
}

static Status parse_shape(const json_t *object, const Family *family, ModelConfig *config)
{
    Mixture *mixture = &config->mixture;
    const char *width_field = family_reads(family, "moe_intermediate_size")
                                  ? "moe_intermediate_size"
                                  : "intermediate_size";
    const char *chosen_field =
        family_reads(family, "top_k_experts") ? "top_k_experts" : "num_experts_per_tok";

    *mixture = family->defaults.mixture;
    TRY(parse_count(object, family, &mixture->count));
    TRY(config_require_size(object, chosen_field, MAX_CHOSEN_EXPERTS, &mixture->chosen));
    if (mixture->chosen > mixture->count) {
        return failure(STATUS_INVALID_ARGUMENT, "'%s' is %zu, but a layer has only %zu experts",
                       chosen_field, mixture->chosen, mixture->count);
    }
    TRY(config_get_flag(object, family, "norm_topk_prob", &mixture->renormalizes));

    TRY(config_require_size(object, width_field, MAX_WIDTH, &mixture->width));
    TRY(check_width(width_field, mixture->width));
    return check_width("hidden_size", config->hidden_size);
}

/* Reads over the default that is in `value`, if the family has the field. */
static Status parse_clamp_field(const json_t *object, const Family *family, const char *name,
                                float *value)
{
    double number = *value;

    if (!family_reads(family, name)) {
        return success();
    }
    TRY(json_get_number(object, name, &number));
    if (number < FLT_MIN || number > FLT_MAX) {
        return json_wrong_field(object, name, "a positive float32");
    }
    *value = (float)number;
    return success();
}

static Status parse_dense_layers(const json_t *object, ModelConfig *config)
{
    const json_t *list = json_field(object, "mlp_only_layers");
    bool is_valid = list == NULL || json_is_array(list);
    size_t step = 1;

    TRY(json_get_size(object, "decoder_sparse_step", UINT32_MAX, &step));
    for (size_t layer = 0; layer < config->layer_count; layer++) {
        config->has_experts[layer] = (layer + 1) % step == 0;
    }

    for (size_t index = 0; is_valid && index < json_array_size(list); index++) {
        size_t layer = 0;

        is_valid = json_as_index(json_array_get(list, index), MAX_LAYERS - 1, &layer);
        config->has_experts[is_valid ? layer : 0] = false;
    }
    return is_valid ? success() : json_wrong_field(object, "mlp_only_layers", "a list of layers");
}

static Status parse_shared_expert(const json_t *object, const Family *family, ModelConfig *config)
{
    const char *field = family->shared_expert_field;
    size_t *size = &config->shared_expert_size;

    *size = family->has_mlp_beside_experts ? config->intermediate_size
                                           : family->defaults.shared_expert_size;
    config->gates_shared_expert = family->gates_shared_expert;
    config->has_expert_norms = family->has_expert_norms;
    if (field == NULL) {
        return success();
    }

    /* A family whose default is no shared expert may say so with a 0. */
    return *size > 0 ? json_get_size(object, field, MAX_WIDTH, size)
                     : config_get_count(object, family, field, MAX_WIDTH, size);
}

static Status find_whether_sparse(const json_t *object, const Family *family, bool *is_sparse)
{
    size_t count = family->defaults.mixture.count;

    if (family->is_hybrid) {
        TRY(config_get_count(object, family, "num_local_experts", MAX_EXPERTS, &count));
    }
    *is_sparse = count > 0;
    return config_get_flag(object, family, "enable_moe_block", is_sparse);
}

Status mixture_parse(const json_t *object, const Family *family, ModelConfig *config)
{
    size_t sparse_layers = 0;
    bool is_sparse = false;

    TRY(find_whether_sparse(object, family, &is_sparse));
    if (!is_sparse) {
        return success();
    }
    TRY(parse_shape(object, family, config));
    TRY(parse_clamp_field(object, family, "swiglu_limit", &config->mixture.clamp.limit));
    TRY(parse_clamp_field(object, family, "swiglu_alpha", &config->mixture.clamp.alpha));
    TRY(parse_shared_expert(object, family, config));
    TRY(parse_dense_layers(family_reads(family, "mlp_only_layers") ? object : NULL, config));

    for (size_t layer = 0; layer < config->layer_count; layer++) {
        sparse_layers += config->has_experts[layer];
    }
    if (sparse_layers == 0) {
        config->mixture = (Mixture){0};
    } else if (sparse_layers == config->layer_count) {
        config->intermediate_size = 0;
    }
    return success();
}
