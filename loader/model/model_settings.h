/* A model's validated settings, as plain data that can be copied. model_config.h parses them. */
#pragma once

#include <math.h>
#include <stddef.h>

#include "common/activation.h"
#include "common/capacity.h"
#include "common/delta_net.h"
#include "common/mixture.h"
#include "common/query_growth.h"
#include "loader/model/module_kinds.h"

enum {
    MAX_LAYERS = 1024,
    MAX_VOCAB_SIZE = 1 << 22,
    MAX_CONTEXT = 1 << 24,
    MAX_WIDTH = 1 << 18,
};

/* A name by which a model is known, such as "Qwen/Qwen3-8B". See model_name.h. */
typedef struct {
    char text[256];
} ModelName;

/* The places that a model's name can come from, with the most trusted first. */
enum {
    NAME_FROM_REAL_PATH,
    NAME_FROM_GIVEN_PATH,
    NAME_FROM_CONFIG,
    MODEL_NAME_COUNT,
};

typedef struct {
    size_t size; /* RoPE rotates the first `size` dimensions of each head. */
    float frequencies[MAX_HEAD_SIZE / 2];
    float amplitude; /* Multiplies the cosines and sines. It is 0 if the model lacks this table. */
} RopeTable;

/* The RoPE tables that a model can have. */
typedef enum {
    ROPE_MAIN,
    ROPE_SLIDING, /* Gemma 3 and 4 have a second table for its sliding layers. */
    ROPE_TABLE_COUNT,
} RopeIndex;

/* The constants that a model applies between its operations. A cap of 0 means no cap. */
typedef struct {
    float embedding;
    float attention; /* Multiplies the dot product of a query and a key. */
    float attention_cap;
    float residual; /* Multiplies a block's output before it is added to the residual. */
    float logits;
    float logit_cap;
    float norm_offset; /* Is added to the stored weights of every norm. */
} Scales;

/* Returns Llama's scales. */
static inline Scales usual_scales(size_t head_size)
{
    return (Scales){
        .embedding = 1, .attention = 1 / sqrtf((float)head_size), .residual = 1, .logits = 1};
}

typedef struct {
    size_t kv_heads;
    size_t head_size;
} Heads;

typedef struct {
    ModelName names[MODEL_NAME_COUNT];
    const char *family; /* The config's "model_type", as a static string. */
    size_t vocab_size;
    size_t hidden_size;
    size_t intermediate_size; /* The width of a dense MLP, or 0 if no layer has one. */
    size_t layer_count;
    size_t query_heads;
    size_t kv_heads;
    size_t head_size;
    Heads
        full_heads; /* Unless they are 0, these replace the last two in layers that do not slide. */
    size_t max_context;
    float norm_epsilon;
    Activation activation;
    Scales scales;
    QueryGrowth query_growth;

    size_t label_count;  /* The number of outputs of the base's score head, or 0 if it has none. */
    bool lacks_lm_head;  /* The base was saved without an lm_head, so it cannot give tokens. */
    bool tied_head;      /* The lm_head has no weight of its own and uses the embedding. */
    bool has_head_norms; /* Each query head and key head is normalised before RoPE. */
    bool has_post_norms; /* Each block's output is normalised, as well as its input. */
    bool has_sinks;
    bool gates_attention;   /* `q_proj` gives each head's query, and then a gate for its output. */
    bool is_fused;          /* Query, key and value are one matrix, and so are gate and up. */
    bool has_fused_mlp;     /* Gate and up are one matrix, even if `is_fused` is not set. */
    bool may_be_multimodal; /* The tensors may be named as the text part of a larger model. */
    bool has_bias[MODULE_KIND_COUNT];
    Naming naming;

    DeltaNet delta_net;
    bool is_recurrent[MAX_LAYERS]; /* Such a layer has a gated delta net in place of attention. */

    Mixture mixture;
    bool has_experts[MAX_LAYERS];

    /* The width of the shared expert, which is an MLP that runs beside the experts, or else 0. */
    size_t shared_expert_size;
    bool gates_shared_expert; /* Its output is multiplied by the sigmoid of one more projection. */

    /* The router, the experts and the shared expert have norms of their own, as in Gemma 4. */
    bool has_expert_norms;

    bool may_transpose_experts; /* A tensor of all experts may be [experts, inputs, outputs]. */

    /* Such a tensor always is, and the gate's outputs alternate with the up's, as in gpt-oss. */
    bool interleaves_experts;

    bool normalizes_values;       /* Each value head passes an RMSNorm that has no weight. */
    bool full_values_are_keys;    /* Layers that do not slide take their values from `k_proj`. */
    size_t sharing_layers;        /* This many layers at the end read the keys of earlier ones. */
    bool doubles_sharing_mlp;     /* The MLP of those layers is twice as wide. */
    bool has_layer_scalars;       /* Each layer ends by multiplying the residual by a weight. */
    size_t layer_embedding_size;  /* The width of a token's embedding for one layer, or 0. */
    size_t layer_embedding_vocab; /* The rows of those embeddings: at least `vocab_size`. */

    size_t window; /* In a sliding layer a token sees this many keys, its own included. */
    bool slides[MAX_LAYERS];

    RopeTable ropes[ROPE_TABLE_COUNT];
    bool skips_rope[MAX_LAYERS]; /* Such a layer has no positional encoding, and is called NoPE. */

    /* LongRoPE has another table for contexts of up to `short_context`: see rope_fix_context. */
    RopeTable short_rope;
    size_t short_context;
} ModelConfig;

static inline bool has_rope_table(const ModelConfig *config, RopeIndex index)
{
    return config->ropes[index].amplitude > 0;
}

/* Returns the number of keys that a token sees in a layer, or 0 if it sees all of them. */
static inline size_t layer_window(const ModelConfig *config, size_t layer)
{
    return config->slides[layer] ? config->window : 0;
}

/* A recurrent layer has no heads of attention. */
static inline Heads layer_heads(const ModelConfig *config, size_t layer)
{
    if (config->is_recurrent[layer]) {
        return (Heads){0};
    }
    return !config->slides[layer] && config->full_heads.head_size > 0
               ? config->full_heads
               : (Heads){config->kv_heads, config->head_size};
}

/* Whether a layer has no keys and values of its own. */
static inline bool layer_shares_cache(const ModelConfig *config, size_t layer)
{
    return layer + config->sharing_layers >= config->layer_count;
}
