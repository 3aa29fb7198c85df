#include "loader/model/model_table.h"

#include <stdlib.h>

#include "common/sizes.h"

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
    case MODULE_SHARED_EXPERT_GATE:
        return config->gates_shared_expert;
    case MODULE_ROUTER_NORM:
    case MODULE_EXPERT_SCALES:
    case MODULE_PRE_EXPERTS_NORM:
    case MODULE_POST_EXPERTS_NORM:
    case MODULE_POST_SHARED_EXPERT_NORM:
        return config->has_expert_norms;
    case MODULE_LAYER_EMBEDDINGS:
    case MODULE_LAYER_EMBEDDINGS_PROJECTION:
    case MODULE_LAYER_EMBEDDINGS_NORM:
    case MODULE_LAYER_EMBEDDING_GATE:
    case MODULE_LAYER_EMBEDDING_OUTPUT:
    case MODULE_POST_LAYER_EMBEDDING_NORM:
        return config->layer_embedding_size > 0;
    case MODULE_LAYER_SCALAR:
        return config->has_layer_scalars;
    case MODULE_SINKS:
        return config->has_sinks;
    default:
        return !is_delta_net_kind(kind) || config->delta_net.layer_count > 0;
    }
}

static bool values_are_keys(const ModelConfig *config, size_t layer)
{
    return config->full_values_are_keys && !config->slides[layer] &&
           !layer_shares_cache(config, layer);
}

bool is_leftover_module(const ModelConfig *config, ModuleKind kind, size_t layer)
{
    return (kind == MODULE_KEY || kind == MODULE_KEY_NORM || kind == MODULE_VALUE) &&
           layer < config->layer_count && layer_shares_cache(config, layer);
}

/* Whether a layer has a kind of module that the model has. */
static bool is_in_layer(const ModelConfig *config, ModuleKind kind, size_t layer)
{
    if (config->is_recurrent[layer] ? is_attention_kind(kind) : is_delta_net_kind(kind)) {
        return false;
    }

    switch (kind) {
    case MODULE_KEY:
    case MODULE_KEY_NORM:
        return !layer_shares_cache(config, layer);
    case MODULE_VALUE:
        return !layer_shares_cache(config, layer) && !values_are_keys(config, layer);
    case MODULE_GATE:
    case MODULE_UP:
    case MODULE_GATE_UP:
    case MODULE_DOWN:
        return !config->has_experts[layer] || config->shared_expert_size > 0;
    case MODULE_ROUTER:
    case MODULE_EXPERT_GATE:
    case MODULE_EXPERT_UP:
    case MODULE_EXPERT_DOWN:
    case MODULE_SHARED_EXPERT_GATE:
    case MODULE_ROUTER_NORM:
    case MODULE_EXPERT_SCALES:
    case MODULE_PRE_EXPERTS_NORM:
    case MODULE_POST_EXPERTS_NORM:
    case MODULE_POST_SHARED_EXPERT_NORM:
        return config->has_experts[layer];
    default:
        return module_traits(kind)->is_in_layer;
    }
}

static size_t mlp_width(const ModelConfig *config, size_t layer)
{
    size_t width =
        config->has_experts[layer] ? config->shared_expert_size : config->intermediate_size;

    return config->doubles_sharing_mlp && layer_shares_cache(config, layer) ? 2 * width : width;
}

static Shape delta_net_shape(const DeltaNet *net, ModuleKind kind, size_t hidden)
{
    size_t values = net->value_heads * net->value_size;

    switch (kind) {
    case MODULE_DELTA_QKV:
        return (Shape){conv_channels(net), hidden};
    case MODULE_DELTA_Z:
        return (Shape){values, hidden};
    case MODULE_DELTA_B:
    case MODULE_DELTA_A:
        return (Shape){net->value_heads, hidden};
    case MODULE_DELTA_OUTPUT:
        return (Shape){hidden, values};
    case MODULE_DELTA_CONV:
        return (Shape){net->conv_width, conv_channels(net)};
    case MODULE_DELTA_NORM:
        return (Shape){1, net->value_size};
    default:
        return (Shape){1, net->value_heads};
    }
}

static Shape shape_of(const ModelConfig *config, ModuleKind kind, size_t layer)
{
    Heads heads = layer_heads(config, layer);
    size_t hidden = config->hidden_size;
    size_t queries = config->query_heads * heads.head_size;
    size_t keys = heads.kv_heads * heads.head_size;
    size_t embedding = config->layer_embedding_size;

    switch (kind) {
    case MODULE_EMBEDDING:
        return (Shape){config->vocab_size, hidden};
    case MODULE_HEAD:
        return (Shape){config->lacks_lm_head ? 0 : config->vocab_size, hidden};
    case MODULE_SCORE:
        return (Shape){config->label_count, hidden};
    case MODULE_QUERY:
        return (Shape){config->gates_attention ? 2 * queries : queries, hidden};
    case MODULE_KEY:
    case MODULE_VALUE:
        return (Shape){keys, hidden};
    case MODULE_QKV:
        return (Shape){queries + 2 * keys, hidden};
    case MODULE_OUTPUT:
        return (Shape){hidden, queries};
    case MODULE_GATE:
    case MODULE_UP:
        return (Shape){mlp_width(config, layer), hidden};
    case MODULE_GATE_UP:
        return (Shape){2 * mlp_width(config, layer), hidden};
    case MODULE_DOWN:
        return (Shape){hidden, mlp_width(config, layer)};
    case MODULE_ROUTER:
        return (Shape){config->mixture.count, hidden};
    case MODULE_EXPERT_GATE:
    case MODULE_EXPERT_UP:
        return (Shape){config->mixture.count * config->mixture.width, hidden};
    case MODULE_EXPERT_DOWN:
        return (Shape){config->mixture.count * hidden, config->mixture.width};
    case MODULE_QUERY_NORM:
    case MODULE_KEY_NORM:
        return (Shape){1, heads.head_size};
    case MODULE_EXPERT_SCALES:
        return (Shape){1, config->mixture.count};
    case MODULE_LAYER_EMBEDDINGS:
        return (Shape){config->layer_embedding_vocab, config->layer_count * embedding};
    case MODULE_LAYER_EMBEDDINGS_PROJECTION:
        return (Shape){config->layer_count * embedding, hidden};
    case MODULE_LAYER_EMBEDDINGS_NORM:
        return (Shape){1, embedding};
    case MODULE_LAYER_EMBEDDING_GATE:
        return (Shape){embedding, hidden};
    case MODULE_LAYER_EMBEDDING_OUTPUT:
        return (Shape){hidden, embedding};
    case MODULE_LAYER_SCALAR:
        return (Shape){1, 1};
    case MODULE_SINKS:
        return (Shape){1, config->query_heads};
    default:
        return is_delta_net_kind(kind) ? delta_net_shape(&config->delta_net, kind, hidden)
                                       : (Shape){1, hidden};
    }
}

/* Returns the module's site, or NO_SITE if the model has no such module. */
static size_t add_module(ModelTable *table, const ModelConfig *config, ModuleKind kind,
                         size_t layer)
{
    bool is_usual = config->naming == NAMING_SHARED_EXPERT && !config->has_experts[layer];

    if (!has_module(config, kind)) {
        return NO_SITE;
    }
    table->modules[table->site_count] =
        (Module){kind, layer, shape_of(config, kind, layer), config->has_bias[kind],
                 is_usual ? NAMING_USUAL : config->naming};
    return table->site_count++;
}

/* One layer's site for each kind of module, and its sites for each kind of product. */
typedef struct {
    size_t sites[MODULE_KIND_COUNT];
    Sites products[PRODUCT_KIND_COUNT];
} LayerSites;

static LayerSites add_layer_modules(ModelTable *table, const ModelConfig *config, size_t layer)
{
    LayerSites added = {0};

    for (ModuleKind kind = 0; kind < MODULE_KIND_COUNT; kind++) {
        Sites *product = &added.products[module_traits(kind)->product];
        size_t site =
            is_in_layer(config, kind, layer) ? add_module(table, config, kind, layer) : NO_SITE;

        added.sites[kind] = site;
        if (site != NO_SITE && product->count++ == 0) {
            product->first = site;
        }
    }
    return added;
}

static size_t site_or(size_t site, size_t otherwise)
{
    return site != NO_SITE ? site : otherwise;
}

static void assign_blocks(const ModelConfig *config, const LayerSites *added, Layer *layer)
{
    const size_t *sites = added->sites;
    const Sites *products = added->products;
    size_t mlp_norm = site_or(sites[MODULE_PRE_MLP_NORM], sites[MODULE_POST_ATTENTION_NORM]);

    layer->mixer =
        (BlockSites){sites[MODULE_ATTENTION_NORM], products[PRODUCT_MIXER_INPUTS],
                     products[PRODUCT_MIXER_OUTPUT],
                     config->has_post_norms ? sites[MODULE_POST_ATTENTION_NORM] : NO_SITE, NO_SITE};
    if (layer->is_recurrent) {
        layer->mixer.inputs = products[PRODUCT_DELTA_INPUTS];
        layer->mixer.output = products[PRODUCT_DELTA_OUTPUT];
    }
    layer->delta_net = (DeltaNetSites){products[PRODUCT_DELTA_GATES], sites[MODULE_DELTA_CONV],
                                       sites[MODULE_DELTA_A_LOG], sites[MODULE_DELTA_DT_BIAS],
                                       sites[MODULE_DELTA_NORM]};
    layer->mlp = (BlockSites){mlp_norm, products[PRODUCT_MLP_INPUTS], products[PRODUCT_MLP_OUTPUT],
                              sites[MODULE_POST_MLP_NORM], NO_SITE};
    layer->experts = (ExpertSites){
        .router = products[PRODUCT_ROUTER],
        .stacks = products[PRODUCT_EXPERTS],
        .router_norm = site_or(sites[MODULE_ROUTER_NORM], mlp_norm),
        .norm = site_or(sites[MODULE_PRE_EXPERTS_NORM], mlp_norm),
        .scales = sites[MODULE_EXPERT_SCALES],
        .post_norm = sites[MODULE_POST_EXPERTS_NORM],
        .shared_gate = products[PRODUCT_SHARED_EXPERT_GATE],
        .shared_post_norm = sites[MODULE_POST_SHARED_EXPERT_NORM],
    };
    layer->embedding = (BlockSites){NO_SITE, products[PRODUCT_LAYER_EMBEDDING_GATE],
                                    products[PRODUCT_LAYER_EMBEDDING_OUTPUT],
                                    sites[MODULE_POST_LAYER_EMBEDDING_NORM], NO_SITE};

    BlockSites *last = layer->embedding.inputs.count > 0 ? &layer->embedding : &layer->mlp;
    last->scalar = sites[MODULE_LAYER_SCALAR];
}

static RopeIndex rope_of(const ModelConfig *config, size_t layer)
{
    return config->slides[layer] && has_rope_table(config, ROPE_SLIDING) ? ROPE_SLIDING : ROPE_MAIN;
}

/* A layer that shares a cache reads that of the last layer of its type that has one. */
static size_t assign_cache(ModelTable *table, const ModelConfig *config, size_t layer)
{
    if (!layer_shares_cache(config, layer)) {
        return table->cache_count++;
    }

    size_t source = table->cache_count - 1;
    while (source > 0 && config->slides[source] != config->slides[layer]) {
        source--;
    }
    return source;
}

static void add_layer(ModelTable *table, const ModelConfig *config)
{
    size_t layer = table->layer_count++;
    size_t first = table->site_count;
    LayerSites added = add_layer_modules(table, config, layer);
    Heads heads = layer_heads(config, layer);
    RopeIndex rope = rope_of(config, layer);
    bool is_recurrent = config->is_recurrent[layer];

    table->layers[layer] = (Layer){
        .modules = {first, table->site_count - first},
        .is_recurrent = is_recurrent,
        .state = is_recurrent ? table->state_count++ : 0,
        .query_norm = added.sites[MODULE_QUERY_NORM],
        .key_norm = added.sites[MODULE_KEY_NORM],
        .sinks = added.sites[MODULE_SINKS],
        .kv_heads = heads.kv_heads,
        .head_size = heads.head_size,
        .window = layer_window(config, layer),
        .rope = rope,
        .rotary_size = config->skips_rope[layer] ? 0 : config->ropes[rope].size,
        .cache = is_recurrent ? 0 : assign_cache(table, config, layer),
        .shares_cache = layer_shares_cache(config, layer),
        .values_are_keys = values_are_keys(config, layer),
        .has_experts = config->has_experts[layer],
    };
    assign_blocks(config, &added, &table->layers[layer]);
}

static void add_layer_embeddings(ModelTable *table, const ModelConfig *config)
{
    LayerEmbeddingSites *sites = &table->layer_embeddings;

    sites->table = add_module(table, config, MODULE_LAYER_EMBEDDINGS, 0);
    sites->projection.first = add_module(table, config, MODULE_LAYER_EMBEDDINGS_PROJECTION, 0);
    sites->projection.count = sites->projection.first != NO_SITE;
    sites->norm = add_module(table, config, MODULE_LAYER_EMBEDDINGS_NORM, 0);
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
    add_layer_embeddings(table, config);
    return success();
}

void model_table_free(ModelTable *table)
{
    free(table->modules);
    free(table->layers);
    *table = (ModelTable){0};
}

Extents model_table_extents(const ModelTable *table)
{
    Extents most = {0};
    Extents product = {0};

    for (size_t site = SITE_HEAD + 1; site < table->site_count; site++) {
        const Module *module = &table->modules[site];

        if (product_bit(table, site) != product_bit(table, site - 1)) {
            product = (Extents){0};
        }
        if (is_projection(module)) {
            product.outputs += module->shape.rows;
            product.weights += module->shape.rows * round_up(module->shape.columns, SMALLEST_GROUP);
        }
        if (is_projection(module) || is_stack_of_experts(module)) {
            most.inputs = larger(most.inputs, module->shape.columns);
        }
        most.outputs = larger(most.outputs, product.outputs);
        most.weights = larger(most.weights, product.weights);
    }
    for (size_t layer = 0; layer < table->layer_count; layer++) {
        most.head_size = larger(most.head_size, table->layers[layer].head_size);
    }
    return most;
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
        Sites last = {table->score, table->site_count - table->score};

        return site_or(find_among(table, (Sites){0, SITE_HEAD + 1}, kind),
                       find_among(table, last, kind));
    }
    return layer < table->layer_count ? find_among(table, table->layers[layer].modules, kind)
                                      : NO_SITE;
}
