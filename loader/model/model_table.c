#include "loader/model/model_table.h"

#include <stdlib.h>

bool has_module(const ModelConfig *config, ModuleKind kind)
{
    switch (kind) {
    case MODULE_QUERY:
    case MODULE_KEY:
    case MODULE_VALUE:
        return !config->is_fused;
    case MODULE_QKV:
        return config->is_fused;
    case MODULE_GATE:
    case MODULE_UP:
        return !config->is_fused && !config->has_fused_mlp;
    case MODULE_GATE_UP:
        return config->is_fused || config->has_fused_mlp;
    case MODULE_QUERY_NORM:
    case MODULE_KEY_NORM:
        return config->has_head_norms;
    case MODULE_PRE_MLP_NORM:
    case MODULE_POST_MLP_NORM:
        return config->has_post_norms;
    case MODULE_ROUTER:
    case MODULE_EXPERT_GATE:
    case MODULE_EXPERT_UP:
    case MODULE_EXPERT_DOWN:
        return config->mixture.count > 0;
    default:
        return true;
    }
}

static bool is_in_layer(const ModelConfig *config, ModuleKind kind, size_t layer)
{
    bool is_dense =
        kind == MODULE_GATE || kind == MODULE_UP || kind == MODULE_GATE_UP || kind == MODULE_DOWN;
    bool is_sparse = kind == MODULE_ROUTER || module_traits(kind)->role == MODULE_ROLE_EXPERTS;

    return module_traits(kind)->is_in_layer && has_module(config, kind) &&
           !(config->has_experts[layer] ? is_dense : is_sparse);
}

static Shape shape_of(const ModelConfig *config, ModuleKind kind)
{
    size_t hidden = config->hidden_size;
    size_t queries = config->query_heads * config->head_size;
    size_t keys = config->kv_heads * config->head_size;

    switch (kind) {
    case MODULE_EMBEDDING:
        return (Shape){config->vocab_size, hidden};
    case MODULE_HEAD:
        return (Shape){config->lacks_lm_head ? 0 : config->vocab_size, hidden};
    case MODULE_SCORE:
        return (Shape){config->label_count, hidden};
    case MODULE_QUERY:
        return (Shape){queries, hidden};
    case MODULE_KEY:
    case MODULE_VALUE:
        return (Shape){keys, hidden};
    case MODULE_QKV:
        return (Shape){queries + 2 * keys, hidden};
    case MODULE_OUTPUT:
        return (Shape){hidden, queries};
    case MODULE_GATE:
    case MODULE_UP:
        return (Shape){config->intermediate_size, hidden};
    case MODULE_GATE_UP:
        return (Shape){2 * config->intermediate_size, hidden};
    case MODULE_DOWN:
        return (Shape){hidden, config->intermediate_size};
    case MODULE_ROUTER:
        return (Shape){config->mixture.count, hidden};
    case MODULE_EXPERT_GATE:
    case MODULE_EXPERT_UP:
        return (Shape){config->mixture.count * config->mixture.width, hidden};
    case MODULE_EXPERT_DOWN:
        return (Shape){config->mixture.count * hidden, config->mixture.width};
    case MODULE_QUERY_NORM:
    case MODULE_KEY_NORM:
        return (Shape){1, config->head_size};
    default:
        return (Shape){1, hidden};
    }
}

/* Returns the module's site. */
static size_t add_module(ModelTable *table, const ModelConfig *config, ModuleKind kind,
                         size_t layer)
{
    table->modules[table->site_count] =
        (Module){kind, layer, shape_of(config, kind), config->has_bias[kind], config->naming};
    return table->site_count++;
}

/* `sites` holds the layer's site for each kind of module, or NO_SITE. */
static BlockSites attention_sites(const ModelConfig *config, const size_t *sites)
{
    return (BlockSites){
        .norm = sites[MODULE_ATTENTION_NORM],
        .inputs =
            config->is_fused ? (Sites){sites[MODULE_QKV], 1} : (Sites){sites[MODULE_QUERY], 3},
        .output = {sites[MODULE_OUTPUT], 1},
        .post_norm = config->has_post_norms ? sites[MODULE_POST_ATTENTION_NORM] : NO_SITE,
    };
}

static BlockSites mlp_sites(const ModelConfig *config, const size_t *sites)
{
    BlockSites mlp = {
        .norm = sites[config->has_post_norms ? MODULE_PRE_MLP_NORM : MODULE_POST_ATTENTION_NORM],
        .inputs = has_module(config, MODULE_GATE_UP) ? (Sites){sites[MODULE_GATE_UP], 1}
                                                     : (Sites){sites[MODULE_GATE], 2},
        .output = {sites[MODULE_DOWN], 1},
        .post_norm = sites[MODULE_POST_MLP_NORM],
    };

    if (sites[MODULE_ROUTER] != NO_SITE) {
        mlp.inputs = (Sites){sites[MODULE_ROUTER], 1};
        mlp.output = (Sites){sites[MODULE_EXPERT_GATE], 3};
    }
    return mlp;
}

static RopeIndex rope_of(const ModelConfig *config, size_t layer)
{
    return config->slides[layer] && has_rope_table(config, ROPE_SLIDING) ? ROPE_SLIDING : ROPE_MAIN;
}

static void add_layer(ModelTable *table, const ModelConfig *config)
{
    size_t layer = table->layer_count++;
    size_t first = table->site_count;
    size_t sites[MODULE_KIND_COUNT];

    for (ModuleKind kind = 0; kind < MODULE_KIND_COUNT; kind++) {
        sites[kind] =
            is_in_layer(config, kind, layer) ? add_module(table, config, kind, layer) : NO_SITE;
    }

    table->layers[layer] = (Layer){
        .modules = {first, table->site_count - first},
        .mixer = attention_sites(config, sites),
        .query_norm = sites[MODULE_QUERY_NORM],
        .key_norm = sites[MODULE_KEY_NORM],
        .window = layer_window(config, layer),
        .rope = rope_of(config, layer),
        .rotary_size = config->skips_rope[layer] ? 0 : config->rotary_size,
        .cache = layer,
        .mlp = mlp_sites(config, sites),
        .has_experts = config->has_experts[layer],
    };
}

Status model_table_build(const ModelConfig *config, ModelTable *table)
{
    /* The room for one more layer holds the modules outside the layers. */
    size_t room = config->layer_count + 1;

    *table = (ModelTable){.modules = calloc(room * MODULE_KIND_COUNT, sizeof(Module)),
                          .layers = calloc(room, sizeof(Layer))};
    if (table->modules == NULL || table->layers == NULL) {
        return out_of_memory("the model's table");
    }

    add_module(table, config, MODULE_EMBEDDING, 0);
    add_module(table, config, MODULE_FINAL_NORM, 0);
    add_module(table, config, MODULE_HEAD, 0);
    while (table->layer_count < config->layer_count) {
        add_layer(table, config);
    }
    table->score = add_module(table, config, MODULE_SCORE, 0);
    return success();
}

void model_table_free(ModelTable *table)
{
    free(table->modules);
    free(table->layers);
    *table = (ModelTable){0};
}

static size_t find_among(const ModelTable *table, Sites sites, ModuleKind kind)
{
    for (size_t site = sites.first; site < sites.first + sites.count; site++) {
        if (table->modules[site].kind == kind) {
            return site;
        }
    }
    return NO_SITE;
}

size_t model_table_find(const ModelTable *table, ModuleKind kind, size_t layer)
{
    if (!module_traits(kind)->is_in_layer) {
        return kind == MODULE_SCORE ? table->score
                                    : find_among(table, (Sites){0, SITE_HEAD + 1}, kind);
    }
    return layer < table->layer_count ? find_among(table, table->layers[layer].modules, kind)
                                      : NO_SITE;
}
