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

/* The sites of a residual block, which adds post_norm(output(f(inputs(norm(x))))) to x. */
typedef struct {
    size_t norm;
    Sites inputs; /* These projections read the same input, and run as one product. */
    Sites output;
    size_t post_norm; /* NO_SITE if the block's output is not normalised. */
} BlockSites;

typedef struct {
    Sites modules; /* All of the layer's sites. */

    BlockSites mixer;  /* The block that mixes tokens, which is attention. */
    size_t query_norm; /* NO_SITE if attention does not normalise its heads. */
    size_t key_norm;
    size_t window; /* A token sees this many keys, its own included, or all of them if it is 0. */
    RopeIndex rope;
    size_t rotary_size; /* RoPE rotates this many of a head's dimensions, which may be none. */
    size_t cache;       /* The layer of the KV pool that holds this layer's keys and values. */

    /* With experts, the MLP's `inputs` are the router, and its `output` the three stacks. */
    BlockSites mlp;
    bool has_experts;
} Layer;

typedef struct {
    Module *modules;
    size_t site_count;
    Layer *layers;
    size_t layer_count;

    /* The site of a classifier's head. Every model has one, since an adapter may bring a head. */
    size_t score;
} ModelTable;

/* Returns a bit that stands for a run of projections, and for the same run in every other layer. */
static inline uint32_t product_kind(const ModelTable *table, Sites sites)
{
    _Static_assert(MODULE_KIND_COUNT <= 32, "each kind of module needs a bit");
    return 1U << table->modules[sites.first].kind;
}

/* Whether a model with these settings may have modules of a kind, in at least some layers. */
bool has_module(const ModelConfig *config, ModuleKind kind);

/* Free the table whether or not this succeeds. */
Status model_table_build(const ModelConfig *config, ModelTable *table);
void model_table_free(ModelTable *table);

/* Returns a module's site, or NO_SITE if the model lacks it. It searches only that one layer. */
size_t model_table_find(const ModelTable *table, ModuleKind kind, size_t layer);

/* Returns what is added to the stored values of a module's vector: a norm's weight, or a bias. */
static inline float vector_offset(const ModelConfig *config, const Module *module)
{
    return is_norm(module) ? config->scales.norm_offset : 0;
}
