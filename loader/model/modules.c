#include "loader/model/modules.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/buffer.h"
#include "common/sizes.h"

enum {
    MAX_LAYER_NUMBER = 1 << 20
};

static const char *const kind_names[MODULE_KIND_COUNT] = {
    [MODULE_EMBEDDING] = "embed_tokens",
    [MODULE_FINAL_NORM] = "norm",
    [MODULE_HEAD] = "lm_head",
    [MODULE_QUERY] = "self_attn.q_proj",
    [MODULE_KEY] = "self_attn.k_proj",
    [MODULE_VALUE] = "self_attn.v_proj",
    [MODULE_OUTPUT] = "self_attn.o_proj",
    [MODULE_GATE] = "mlp.gate_proj",
    [MODULE_UP] = "mlp.up_proj",
    [MODULE_DOWN] = "mlp.down_proj",
    [MODULE_QKV] = "self_attn.qkv_proj",
    [MODULE_GATE_UP] = "mlp.gate_up_proj",
    [MODULE_ATTENTION_NORM] = "input_layernorm",
    [MODULE_POST_ATTENTION_NORM] = "post_attention_layernorm",
    [MODULE_QUERY_NORM] = "self_attn.q_norm",
    [MODULE_KEY_NORM] = "self_attn.k_norm",
    [MODULE_PRE_MLP_NORM] = "pre_feedforward_layernorm",
    [MODULE_POST_MLP_NORM] = "post_feedforward_layernorm",
};

/* What each nesting has in place of "model." and before "lm_head". */
static const struct {
    const char *body;
    const char *head;
} prefixes[NESTING_COUNT] = {
    [NESTING_NONE] = {"model.", ""},
    [NESTING_OUTSIDE] = {"language_model.model.", "language_model."},
    [NESTING_INSIDE] = {"model.language_model.", ""},
};

ModuleName module_name_in(Nesting nesting, size_t site, const char *suffix)
{
    ModuleName name;
    const char *prefix = site == MODULE_HEAD ? prefixes[nesting].head : prefixes[nesting].body;
    const char *kind = kind_names[site_kind(site)];

    if (site < MODULE_QUERY) {
        snprintf(name.text, sizeof name.text, "%s%s%s", prefix, kind, suffix);
    } else {
        snprintf(name.text, sizeof name.text, "%slayers.%zu.%s%s", prefix, site_layer(site), kind,
                 suffix);
    }
    return name;
}

ModuleName module_name(size_t site, const char *suffix)
{
    return module_name_in(NESTING_NONE, site, suffix);
}

Nesting nesting_of(const char *name)
{
    if (starts_with(name, prefixes[NESTING_OUTSIDE].head)) {
        return NESTING_OUTSIDE;
    }
    return starts_with(name, prefixes[NESTING_INSIDE].body) ? NESTING_INSIDE : NESTING_NONE;
}

bool is_for_images(const char *name)
{
    name += starts_with(name, "model.") ? strlen("model.") : 0;
    return starts_with(name, "vision_tower.") || starts_with(name, "multi_modal_projector.");
}

const char *module_parse(const char *name, size_t *site)
{
    const char *layers = strstr(name, "layers.");
    size_t first = 0;
    size_t end = MODULE_QUERY;

    if (layers != NULL) {
        size_t layer = strtoul(layers + strlen("layers."), NULL, 10);
        first = layer_site(smaller(layer, MAX_LAYER_NUMBER), MODULE_QUERY);
        end = first + SITES_PER_LAYER;
    }

    /* Comparing with the name as we would write it turns away every other spelling. */
    for (*site = first; *site < end; (*site)++) {
        ModuleName candidate = module_name_in(nesting_of(name), *site, ".");
        if (starts_with(name, candidate.text)) {
            return name + strlen(candidate.text) - 1;
        }
    }
    return NULL;
}
