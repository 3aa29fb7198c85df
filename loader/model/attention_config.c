#include "loader/model/attention_config.h"

#include "common/log.h"
#include "loader/model/config_fields.h"

enum {
    MAX_HEADS = 512,
};

static size_t default_if_absent(const json_t *object, const char *name, size_t family_default,
                                size_t otherwise)
{
    return json_object_get(object, name) == NULL && family_default > 0 ? family_default : otherwise;
}

static Status parse_heads(const json_t *object, const Family *family, ModelConfig *config)
{
    TRY(config_require_size(object, "num_attention_heads", MAX_HEADS, &config->query_heads));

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

/* In spite of its name, "no_rope_layers" has a 1 for each layer that has RoPE. */
static Status parse_rope_layers(const json_t *object, const Family *family, ModelConfig *config)
{
    const json_t *list = json_field(object, "no_rope_layers");
    size_t period = family->defaults.no_rope_period;

    if (family_reads(family, "position_embedding_type")) {
        for (size_t layer = 0; layer < config->layer_count; layer++) {
            config->skips_rope[layer] = !json_field_is(object, "position_embedding_type", "rope");
        }
        return config_check_choice(object, "position_embedding_type", "rope nope",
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

Status attention_parse(json_t *object, const Family *family, ModelConfig *config)
{
    TRY(parse_heads(object, family, config));
    TRY(parse_rope_layers(object, family, config));
    return parse_window(object, family, config);
}
