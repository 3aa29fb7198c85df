#include "loader/model/mixture_config.h"

/* transformers 5 saves Qwen's "num_experts" as "num_local_experts", and reads either name. */
static Status parse_count(const json_t *object, const Family *family, size_t *count)
{
    const json_t *alias =
        family_reads(family, "num_experts") ? json_field(object, "num_experts") : NULL;
    const json_t *field = json_field(object, "num_local_experts");

    if (alias != NULL && field != NULL && !json_equal(alias, field)) {
        return json_wrong_field(object, "num_experts", "the same as 'num_local_experts'");
    }
    return json_get_size(object, alias != NULL ? "num_experts" : "num_local_experts", MAX_EXPERTS,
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

    *mixture = family->defaults.mixture;
    TRY(parse_count(object, family, &mixture->count));
    TRY(json_get_size(object, "num_experts_per_tok", MAX_CHOSEN_EXPERTS, &mixture->chosen));
    if (mixture->chosen > mixture->count) {
        return failure(STATUS_INVALID_ARGUMENT,
                       "'num_experts_per_tok' is %zu, but a layer has only %zu experts",
                       mixture->chosen, mixture->count);
    }
    if (family_reads(family, "norm_topk_prob")) {
        TRY(json_get_bool(object, "norm_topk_prob", &mixture->renormalizes));
    }

    TRY(json_get_size(object, width_field, MAX_WIDTH, &mixture->width));
    TRY(check_width(width_field, mixture->width));
    return check_width("hidden_size", config->hidden_size);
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

Status mixture_parse(const json_t *object, const Family *family, ModelConfig *config)
{
    size_t sparse_layers = 0;

    if (family->defaults.mixture.count == 0) {
        return success();
    }
    TRY(parse_shape(object, family, config));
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
