/*
 * A validated model as plain data: all that the engine needs, with no parser behind it.
 *
 * Each module that has weights is a numbered site. Models and adapters are both arrays by site.
 */
#pragma once

#include <math.h>

#include "common/activation.h"
#include "common/capacity.h"
#include "common/tensor.h"

enum {
    MAX_LAYERS = 1024,
    MAX_VOCAB_SIZE = 1 << 22,
    MAX_CONTEXT = 1 << 24,
};

/*
 * Each kind has one name in every family, though a norm's name may mean another place there.
 * Projections of one input are neighbours, so that they can run as one product. Digests follow this
 * order, so it must not change.
 */
typedef enum {
    MODULE_EMBEDDING,
    MODULE_FINAL_NORM,
    MODULE_HEAD,

    MODULE_QUERY, /* From here on, each layer has one. */
    MODULE_KEY,
    MODULE_VALUE,
    MODULE_OUTPUT,
    MODULE_GATE,
    MODULE_UP,
    MODULE_DOWN,
    MODULE_QKV, /* Where projections are fused, these two stand in for five of those. */
    MODULE_GATE_UP,

    MODULE_ATTENTION_NORM,
    MODULE_POST_ATTENTION_NORM, /* With post-norms, of attention's output; else the MLP's input. */
    MODULE_QUERY_NORM,
    MODULE_KEY_NORM,
    MODULE_PRE_MLP_NORM, /* These two exist with post-norms. */
    MODULE_POST_MLP_NORM,

    MODULE_KIND_COUNT,
} ModuleKind;

/* See model_name.h. */
typedef struct {
    char text[256];
} ModelName;

/* The most trusted first. */
enum {
    NAME_FROM_REAL_PATH,
    NAME_FROM_GIVEN_PATH,
    NAME_FROM_CONFIG,
    MODEL_NAME_COUNT,
};

typedef struct {
    float frequencies[MAX_HEAD_SIZE / 2];
    float amplitude; /* Multiplies the cosines and sines. Zero: there is no such table. */
} RopeTable;

/* The constants between a model's operations. A cap of zero is none. */
typedef struct {
    float embedding;
    float attention; /* Of a query's product with a key. */
    float attention_cap;
    float residual; /* Of what a block adds to the residual. */
    float logits;
    float logit_cap;
    float norm_offset; /* Added to the stored weights of every norm. */
} Scales;

static inline Scales usual_scales(size_t head_size)
{
    return (Scales){
        .embedding = 1, .attention = 1 / sqrtf((float)head_size), .residual = 1, .logits = 1};
}

typedef struct {
    ModelName names[MODEL_NAME_COUNT];
    const char *family; /* The "model_type". A static string. */
    size_t vocab_size;
    size_t hidden_size;
    size_t intermediate_size;
    size_t layer_count;
    size_t query_heads;
    size_t kv_heads;
    size_t head_size;
    size_t max_context;
    float norm_epsilon;
    Activation activation;
    Scales scales;

    size_t label_count; /* The number of outputs of the base's score head, or 0 if it has none. */
    bool lacks_lm_head; /* The base was saved without an lm_head, so it cannot give tokens. */
    bool tied_head;     /* The head has no weight of its own and uses the embedding. */
    bool has_head_norms;
    bool has_post_norms; /* Each block's output is normalised too. */
    bool is_fused;
    bool may_be_multimodal; /* Its tensors may be named as the text part of a larger model. */
    bool has_bias[MODULE_KIND_COUNT];

    size_t window; /* In a sliding layer a token sees this many keys, its own included. */
    bool slides[MAX_LAYERS];

    size_t rotary_size; /* RoPE turns this many of a head's dimensions, the first ones. */
    RopeTable rope;
    RopeTable sliding_rope; /* For the layers that slide, if they have their own. */

    /* LongRoPE's table for a context of up to so many tokens: see rope_fix_context. */
    RopeTable short_rope;
    size_t short_context;
} ModelConfig;

static inline bool has_sliding_rope(const ModelConfig *config)
{
    return config->sliding_rope.amplitude > 0;
}

/* Zero where attention is full. */
static inline size_t layer_window(const ModelConfig *config, size_t layer)
{
    return config->slides[layer] ? config->window : 0;
}

enum {
    SITES_PER_LAYER = MODULE_KIND_COUNT - MODULE_QUERY
};

/* The sites outside the layers have their kind's number. */
static inline size_t layer_site(size_t layer, ModuleKind kind)
{
    return layer * SITES_PER_LAYER + kind;
}

static inline size_t site_count(const ModelConfig *config)
{
    return layer_site(config->layer_count, MODULE_QUERY);
}

static inline ModuleKind site_kind(size_t site)
{
    return (ModuleKind)(site < MODULE_QUERY
                            ? site
                            : MODULE_QUERY + (site - MODULE_QUERY) % SITES_PER_LAYER);
}

/* For a site inside a layer. */
static inline size_t site_layer(size_t site)
{
    return (site - MODULE_QUERY) / SITES_PER_LAYER;
}

static inline bool is_projection(ModuleKind kind)
{
    return kind >= MODULE_QUERY && kind <= MODULE_GATE_UP;
}

static inline bool is_norm(ModuleKind kind)
{
    return kind == MODULE_FINAL_NORM || kind >= MODULE_ATTENTION_NORM;
}

static inline bool has_module(const ModelConfig *config, ModuleKind kind)
{
    switch (kind) {
    case MODULE_QUERY:
    case MODULE_KEY:
    case MODULE_VALUE:
    case MODULE_GATE:
    case MODULE_UP:
        return !config->is_fused;
    case MODULE_QKV:
    case MODULE_GATE_UP:
        return config->is_fused;
    case MODULE_QUERY_NORM:
    case MODULE_KEY_NORM:
        return config->has_head_norms;
    case MODULE_PRE_MLP_NORM:
    case MODULE_POST_MLP_NORM:
        return config->has_post_norms;
    default:
        return true;
    }
}

static inline bool has_site(const ModelConfig *config, size_t site)
{
    return site < site_count(config) && has_module(config, site_kind(site));
}

/* What is added to the stored values of a site's norm or bias. */
static inline float vector_offset(const ModelConfig *config, size_t site)
{
    return is_norm(site_kind(site)) ? config->scales.norm_offset : 0;
}

/* The shape of a module's weight. */
static inline Shape module_shape(const ModelConfig *config, ModuleKind kind)
{
    size_t hidden = config->hidden_size;
    size_t queries = config->query_heads * config->head_size;

    switch (kind) {
    case MODULE_EMBEDDING:
    case MODULE_HEAD:
        return (Shape){config->vocab_size, hidden};
    case MODULE_QUERY:
        return (Shape){queries, hidden};
    case MODULE_KEY:
    case MODULE_VALUE:
        return (Shape){config->kv_heads * config->head_size, hidden};
    case MODULE_OUTPUT:
        return (Shape){hidden, queries};
    case MODULE_GATE:
    case MODULE_UP:
        return (Shape){config->intermediate_size, hidden};
    case MODULE_DOWN:
        return (Shape){hidden, config->intermediate_size};
    case MODULE_QKV:
        return (Shape){queries + 2 * config->kv_heads * config->head_size, hidden};
    case MODULE_GATE_UP:
        return (Shape){2 * config->intermediate_size, hidden};
    case MODULE_QUERY_NORM:
    case MODULE_KEY_NORM:
        return (Shape){1, config->head_size};
    default:
        return (Shape){1, hidden};
    }
}

typedef struct {
    Tensor weight;
    Tensor bias;

    /* NULL, or the input that each column multiplies, since act-order sorts columns by group. */
    const uint32_t *input_order;
} ModuleData;

typedef struct {
    ModelConfig config;
    ModuleData *modules; /* By site. */
} ModelData;
