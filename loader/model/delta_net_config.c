#include "loader/model/delta_net_config.h"

#include "loader/model/config_fields.h"

enum {
    USUAL_FULL_INTERVAL = 4,
};

static Status parse_layer_types(const json_t *object, ModelConfig *config)
{
    const json_t *types = json_field(object, "layer_types");
    size_t interval = USUAL_FULL_INTERVAL;

    if (types == NULL) {
        TRY(json_get_size(object, "full_attention_interval", UINT32_MAX, &interval));
    } else if (json_array_size(types) != config->layer_count) {
        return json_wrong_field(object, "layer_types", "a list with an entry for each layer");
    }

    for (size_t layer = 0; layer < config->layer_count; layer++) {
        const char *type = json_text(json_array_get(types, layer)).data;

        if (types != NULL && !name_in(type, "linear_attention full_attention")) {
            return json_unsupported_field(object, "layer_types",
                                          "each must be linear_attention or full_attention");
        }
        config->is_recurrent[layer] =
            types != NULL ? name_in(type, "linear_attention") : (layer + 1) % interval != 0;
        config->delta_net.layer_count += config->is_recurrent[layer];
    }
    if (config->delta_net.layer_count == config->layer_count) {
        return failure(STATUS_UNIMPLEMENTED,
                       "'%s' leaves no layer with full attention, and a model needs at least one",
                       types != NULL ? "layer_types" : "full_attention_interval");
    }
    return success();
}

static Status parse_head_size(const json_t *object, const char *name, size_t *size)
{
    TRY(json_get_size(object, name, MAX_WIDTH, size));
    if (*size % DELTA_SIZE_STEP != 0 || *size > MAX_DELTA_SIZE) {
        return failure(STATUS_UNIMPLEMENTED, "'%s' is %zu, but must be a multiple of %d up to %d",
                       name, *size, DELTA_SIZE_STEP, MAX_DELTA_SIZE);
    }
    return success();
}

static Status parse_shape(const json_t *object, DeltaNet *net)
{
    TRY(json_get_size(object, "linear_num_key_heads", MAX_DELTA_HEADS, &net->key_heads));
    TRY(json_get_size(object, "linear_num_value_heads", MAX_DELTA_HEADS, &net->value_heads));
    TRY(parse_head_size(object, "linear_key_head_dim", &net->key_size));
    TRY(parse_head_size(object, "linear_value_head_dim", &net->value_size));
    TRY(json_get_size(object, "linear_conv_kernel_dim", MAX_CONV_WIDTH, &net->conv_width));

    return net->value_heads % net->key_heads == 0
               ? success()
               : json_wrong_field(object, "linear_num_key_heads",
                                  "a divisor of linear_num_value_heads");
}

/* transformers ignores the two fields for gates, but other values would mean another model. */
static Status check_gates(const json_t *object, const ModelConfig *config)
{
    if (config->activation != ACTIVATION_SILU) {
        return json_unsupported_field(object, "hidden_act", "recurrent layers need \"silu\"");
    }
    if (json_is_false(json_field(object, "attn_output_gate"))) {
        return json_unsupported_field(object, "attn_output_gate",
                                      "this family always gates attention's output");
    }
    return config_check_choice(object, "output_gate_type", "silu swish", "it must be \"swish\"");
}

Status delta_net_parse(const json_t *object, const Family *family, ModelConfig *config)
{
    if (!family_has_recurrence(family)) {
        return success();
    }

    config->delta_net = family->defaults.delta_net;
    TRY(check_gates(object, config));
    TRY(parse_layer_types(object, config));
    return parse_shape(object, &config->delta_net);
}
