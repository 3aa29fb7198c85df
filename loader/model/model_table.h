/*
 * A model's structure, as two arrays that are built from its settings.
 *
 * `modules` has a row for each module that has weights. A module's index there is called its site.
 * The base's weights and each adapter's are arrays by site, and kernels know only that number.
 * `layers` tells the forward pass which sites each decoder layer uses, and how it attends.
 *
 * A Llama with two layers has 22 sites: 0-2 are the embedding, the final norm and the lm_head,
 * 3-11 and 12-20 are the layers (seven projections and two norms each), and 21 is the score head.
 */
#pragma once

#include "common/tensor.h"
#include "loader/model/model_settings.h"

#define NO_SITE SIZE_MAX

/* Every model's table starts with these sites. */
enum {
    SITE_EMBEDDING,
    SITE_FINAL_NORM,
    SITE_HEAD,
};

typedef struct {
    ModuleKind kind; /* module_traits() gives its role. */
    size_t layer;    /* It is 0 for a module outside the layers. */
    Shape shape;     /* The weight's shape. A head that the base lacks has no rows. */
    bool has_bias;
    Naming naming;
} Module;

static inline bool is_norm(const Module *module)
{
    return module_traits(module->kind)->role == MODULE_ROLE_NORM;
}

static inline bool is_parameter(const Module *module)
{
    return module_traits(module->kind)->role == MODULE_ROLE_PARAMETER;
}

static inline bool is_vector(const Module *module)
{
    return is_norm(module) || is_parameter(module);
}

static inline bool is_embedding(const Module *module)
{
    return module_traits(module->kind)->role == MODULE_ROLE_EMBEDDING;
}

static inline bool is_projection(const Module *module)
{
    return module_traits(module->kind)->role == MODULE_ROLE_PROJECTION;
}

/* Its shape is that of all experts together: see kernels/operands/experts.h. */
static inline bool is_stack_of_experts(const Module *module)
{
    return module_traits(module->kind)->role == MODULE_ROLE_EXPERTS;
}

/* A run of consecutive sites. */
typedef struct {
    size_t first;
    size_t count;
} Sites;

/*
 * The sites of a residual block, which turns x into (x + post_norm(output(f(inputs(norm(x)))))) *
 * scalar. Here and below, a module that the model lacks is NO_SITE, or a run without sites.
 */
typedef struct {
    size_t norm;
    Sites inputs; /* These projections read the same input, and run as one product. */
    Sites output;
    size_t post_norm;
    size_t scalar;
} BlockSites;

/*
 * The sites of a layer's experts, which lie inside its MLP's block. With n = norm(x), they give
 *
 *   post_norm(experts(n)) + shared_post_norm(mlp(n)) * sigmoid(shared_gate(n))
 */
typedef struct {
    Sites router;
    Sites stacks;
    size_t router_norm; /* These two are the block's norm, unless the model has others for them. */
    size_t norm;
    size_t scales; /* A factor for each expert's weight. */
    size_t post_norm;
    Sites shared_gate;
    size_t shared_post_norm;
} ExpertSites;

/* The sites of a gated delta net, besides the projections of its block. */
typedef struct {
    Sites gates; /* The projections for `b` and `a`, which read the block's input too. */
    size_t conv;
    size_t a_log;
    size_t dt_bias;
    size_t norm;
} DeltaNetSites;

typedef struct {
    Sites modules; /* All of the layer's sites. */

    BlockSites mixer; /* The block that mixes tokens, which is attention or a recurrence. */

    bool is_recurrent;
    DeltaNetSites delta_net;
    size_t state; /* A recurrent layer's index among those. */

    size_t query_norm;
    size_t key_norm;
    size_t sinks;
    size_t
        kv_heads; /* It is 0 in a recurrent layer, which has no use for the fields up to `mlp`. */
    size_t head_size;
    size_t window; /* A token sees this many keys, its own included, or all of them if it is 0. */
    RopeIndex rope;
    size_t rotary_size;   /* RoPE rotates this many of a head's dimensions, which may be none. */
    size_t cache;         /* The layer of the KV pool that holds this layer's keys and values. */
    bool shares_cache;    /* An earlier layer fills that cache, and this one has only queries. */
    bool values_are_keys; /* The layer has no projection for values, and takes that for keys. */

    BlockSites mlp; /* Beside experts its projections are the shared expert, if there is one. */
    bool has_experts;
    ExpertSites experts;

    BlockSites embedding; /* The block that adds the token's embedding for this layer. */
} Layer;

/* The sites that make each token's embeddings for all layers. */
typedef struct {
    size_t table;
    Sites projection;
    size_t norm;
} LayerEmbeddingSites;

typedef struct {
    Module *modules;
    size_t site_count;
    Layer *layers;
    size_t layer_count;
    size_t cache_count; /* The layers that store keys and values. */
    size_t state_count; /* The recurrent layers. */

    /* The site of a classifier's head. Every model has one, since an adapter may bring a head. */
    size_t score;
    LayerEmbeddingSites layer_embeddings; /* These come after the score head. */
} ModelTable;

/* Returns a bit that stands for a site's product, and for its like in every other layer. */
static inline uint32_t product_bit(const ModelTable *table, size_t site)
{
    _Static_assert(PRODUCT_KIND_COUNT <= 32, "each kind of product needs a bit");
    ProductKind product = module_traits(table->modules[site].kind)->product;

    return product != PRODUCT_NONE ? 1U << product : 0;
}

/* The largest sizes anywhere in a model's decoder, by which buffers are sized. */
typedef struct {
    size_t head_size;
    size_t inputs;  /* The inputs of a projection or an expert. */
    size_t outputs; /* The outputs of a product of projections. */
    size_t weights; /* The weights of such a product, with each row padded to whole groups. */
} Extents;

Extents model_table_extents(const ModelTable *table);

/* Whether a model with these settings may have modules of a kind, in at least some layers. */
bool has_module(const ModelConfig *config, ModuleKind kind);

/*
 * Whether a module is one for keys or values, in a layer that shares a cache. Earlier releases of
 * transformers built and saved those, but they have no effect.
 */
bool is_leftover_module(const ModelConfig *config, ModuleKind kind, size_t layer);

/* Free the table whether or not this succeeds. */
Status model_table_build(const ModelConfig *config, ModelTable *table);
void model_table_free(ModelTable *table);

/* Returns a module's site, or NO_SITE if the model lacks it. It searches only that one layer. */
size_t model_table_find(const ModelTable *table, ModuleKind kind, size_t layer);

/* A stored value is used as value * factor + offset. */
typedef struct {
    float factor;
    float offset;
} VectorMapping;

/* Returns the mapping of a module's vector, which is a norm's weight, a parameter or a bias. */
static inline VectorMapping vector_mapping(const ModelConfig *config, const Module *module)
{
    /* A delta net's own norm is never centred. */
    bool has_offset = is_norm(module) && module->kind != MODULE_DELTA_NORM;

    return (VectorMapping){
        module->kind == MODULE_ROUTER_NORM ? 1 / sqrtf((float)config->hidden_size) : 1,
        has_offset ? config->scales.norm_offset : 0,
    };
}
