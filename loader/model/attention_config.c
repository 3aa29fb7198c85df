#include "loader/model/attention_config.h"

#include <stdlib.h>
#include <string.h>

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

/* Reads over the defaults that are in `heads`. */
static Status read_heads(const json_t *object, const char *count_field, const char *size_field,
                         size_t query_heads, Heads *heads)
{
    TRY(json_get_size(object, count_field, MAX_HEADS, &heads->kv_heads));
    if (query_heads % heads->kv_heads != 0) {
        return json_wrong_field(object, count_field, "a divisor of num_attention_heads");
    }

    TRY(json_get_size(object, size_field, MAX_WIDTH, &heads->head_size));
    if (heads->head_size == 0 || heads->head_size % 2 != 0 || heads->head_size > MAX_HEAD_SIZE) {
        return failure(STATUS_UNIMPLEMENTED, "'%s' comes to %zu, but must be even and from 2 to %d",
                       size_field, heads->head_size, MAX_HEAD_SIZE);
    }
    return success();
}

static Status parse_heads(const json_t *object, const Family *family, ModelConfig *config)
{
    TRY(config_require_size(object, "num_attention_heads", MAX_HEADS, &config->query_heads));

    Heads heads = {
        default_if_absent(object, "num_key_value_heads", family->defaults.kv_heads,
                          config->query_heads),
        default_if_absent(object, "head_dim", family->defaults.head_size,
                          config->hidden_size / config->query_heads),
    };
    TRY(read_heads(object, "num_key_value_heads", "head_dim", config->query_heads, &heads));
    config->kv_heads = heads.kv_heads;
    config->head_size = heads.head_size;
    return success();
}

/* `key` is a layer's number, which transformers pads with zeros. */
static Status read_layer_heads(const char *key, json_t *fields, const ModelConfig *config,
                               Heads *layers)
{
    size_t layer = strtoul(key, NULL, 10);
    const char *name = NULL;
    json_t *value = NULL;

    if (key[0] == '\0' || key[strspn(key, "0123456789")] != '\0' || layer >= config->layer_count ||
        !json_is_object(fields)) {
        return failure(STATUS_INVALID_ARGUMENT,
                       "'%.100s' must be a layer's number, with an object of settings", key);
    }
    json_object_foreach (fields, name, value) {
        if (!name_in(name, "num_key_value_heads head_dim")) {
            return json_unsupported_field(
                fields, name, "layers may differ only in 'head_dim' and 'num_key_value_heads'");
        }
    }
    return read_heads(fields, "num_key_value_heads", "head_dim", config->query_heads,
                      &layers[layer]);
}

static Status parse_layer_configs(json_t *layer_configs, ModelConfig *config)
{
    Heads layers[MAX_LAYERS];
    Heads of_type[2] = {0}; /* Those of the full layers, and then those of the sliding ones. */
    const char *key = NULL;
    json_t *fields = NULL;

    for (size_t layer = 0; layer < config->layer_count; layer++) {
        layers[layer] = (Heads){config->kv_heads, config->head_size};
    }
    json_object_foreach (layer_configs, key, fields) {
        TRY(read_layer_heads(key, fields, config, layers));
    }

    for (size_t layer = 0; layer < config->layer_count; layer++) {
        Heads *usual = &of_type[config->slides[layer]];

        if (usual->head_size > 0 && memcmp(usual, &layers[layer], sizeof *usual) != 0) {
            return failure(STATUS_UNIMPLEMENTED,
                           "layer %zu has other heads than the earlier layers of its type", layer);
        }
        *usual = layers[layer];
    }
    config->full_heads = of_type[0];
    if (of_type[1].head_size > 0) {
        config->kv_heads = of_type[1].kv_heads;
        config->head_size = of_type[1].head_size;
    }
    return success();
}

/* transformers reads the older "global" fields only if there is no "per_layer_config" at all. */
static Status parse_full_heads(json_t *object, const Family *family, ModelConfig *config)
{
    static const char name[] = "per_layer_config";
    const char *count_field =
        config->full_values_are_keys ? "num_global_key_value_heads" : "num_key_value_heads";

    if (json_object_get(object, name) == NULL) {
        config->full_heads = (Heads){config->kv_heads, family->defaults.full_head_size};
        return read_heads(object, count_field, "global_head_dim", config->query_heads,
                          &config->full_heads);
    }
    if (json_field(object, name) != NULL && !json_is_object(json_field(object, name))) {
        return json_wrong_field(object, name, "a map from layers to their settings");
    }
    return status_within(name, parse_layer_configs(json_field(object, name), config));
}

static Status parse_sharing(const json_t *object, const Family *family, ModelConfig *config)
{
    static const char name[] = "num_kv_shared_layers";
    bool has_source[2] = {false}; /* For the full layers, and then for the sliding ones. */

    TRY(config_get_flag(object, family, "use_double_wide_mlp", &config->doubles_sharing_mlp));
    TRY(config_get_count(object, family, name, MAX_LAYERS, &config->sharing_layers));

    for (size_t layer = 0; layer < config->layer_count; layer++) {
        has_source[config->slides[layer]] |= !layer_shares_cache(config, layer);
        if (!has_source[config->slides[layer]]) {
            return failure(STATUS_INVALID_ARGUMENT,
                           "'%s' is %zu, which leaves layer %zu no earlier layer of its type to "
                           "take keys and values from",
                           name, config->sharing_layers, layer);
        }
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

static bool reads_window_bound(const Family *family)
{
    return family->window == WINDOW_IF_ASKED || family->window == WINDOW_IF_ASKED_IN_FIRST_LAYERS;
}

/*
 * transformers saves what follows from a window's settings beside them. When someone then edits the
 * settings, what was saved wins.
 */
static void warn_of_lost_window(const json_t *object, const Family *family, const bool *wanted,
                                const ModelConfig *config)
{
    const json_t *wish = json_field(object, "use_sliding_window");
    bool has_bound = reads_window_bound(family);
    bool any_slides = false;
    bool follows_settings = true;

    for (size_t layer = 0; layer < config->layer_count; layer++) {
        any_slides |= config->slides[layer];
        follows_settings &= config->slides[layer] == wanted[layer];
    }

    if (!follows_settings && (has_bound || !any_slides)) {
        log_warning("config.json: 'layer_types' decides which layers slide, and differs from what "
                    "%s; remove it to use that",
                    has_bound ? "'use_sliding_window' and 'max_window_layers' ask for"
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
    size_t end_layer = MAX_LAYERS;
    size_t period = family->defaults.window_period;
    bool wanted[MAX_LAYERS] = {false};

    if (family->window == WINDOW_NEVER && json_field(object, "sliding_window") != NULL) {
        return json_unsupported_field(object, "sliding_window", "this family has no window");
    }
    if (family->window != WINDOW_NEVER && family->window != WINDOW_UNLESS_NULL) {
        TRY(json_get_bool(object, "use_sliding_window", &is_on));
    }
    if (reads_window_bound(family)) {
        const json_t *field = json_field(object, "max_window_layers");
        size_t *bound = family->window == WINDOW_IF_ASKED ? &first_layer : &end_layer;

        *bound = 28;
        if (field != NULL && !json_as_index(field, UINT32_MAX, bound)) {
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
    for (size_t layer = first_layer; layer < smaller(end_layer, config->layer_count); layer++) {
        config->slides[layer] = wanted[layer] = config->window > 0 &&
                                                (period == 0 || (layer + 1) % period != 0) &&
                                                (!needs_no_rope || config->skips_rope[layer]);
    }
    if (json_field(object, "layer_types") != NULL && !family_has_recurrence(family)) {
        TRY(parse_layer_types(object, config));
    }

    if (family->ends_with_full_attention) {
        config->slides[config->layer_count - 1] = wanted[config->layer_count - 1] = false;
    }

    warn_of_lost_window(object, family, wanted, config);
    return success();
}

Status attention_parse(json_t *object, const Family *family, ModelConfig *config)
{
    TRY(parse_heads(object, family, config));
    TRY(parse_rope_layers(object, family, config));
    TRY(parse_window(object, family, config));
    TRY(config_get_flag(object, family, "attention_k_eq_v", &config->full_values_are_keys));
    TRY(family->defaults.full_head_size > 0 ? parse_full_heads(object, family, config) : success());
    return parse_sharing(object, family, config);
}
