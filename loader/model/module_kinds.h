/* Every kind of module that has weights, in any family. A model has some of them. */
#pragma once

#include <stdbool.h>

/*
 * A layer's modules get their sites in this order, and digests hash them in it, so new kinds go at
 * the end. Projections of one input are neighbours, so that they can run as one product.
 */
typedef enum {
    MODULE_EMBEDDING,
    MODULE_FINAL_NORM,
    MODULE_HEAD,

    MODULE_QUERY,
    MODULE_KEY,
    MODULE_VALUE,
    MODULE_OUTPUT,
    MODULE_GATE,
    MODULE_UP,
    MODULE_DOWN,
    MODULE_QKV,     /* A fused model has this in place of the query, key and value projections, */
    MODULE_GATE_UP, /* and this in place of the gate and up projections. */

    MODULE_ATTENTION_NORM,

    /* Llama applies this norm to the MLP's input. Gemma applies it to attention's output. */
    MODULE_POST_ATTENTION_NORM,
    MODULE_QUERY_NORM,
    MODULE_KEY_NORM,
    MODULE_PRE_MLP_NORM,
    MODULE_POST_MLP_NORM,

    MODULE_SCORE,

    /* In a layer that has these, the MLP's projections are those of the shared expert, if any. */
    MODULE_ROUTER,
    MODULE_EXPERT_GATE,
    MODULE_EXPERT_UP,
    MODULE_EXPERT_DOWN,
    MODULE_SHARED_EXPERT_GATE,

    /* Gemma 4 has these around its experts. */
    MODULE_ROUTER_NORM,
    MODULE_EXPERT_SCALES,
    MODULE_PRE_EXPERTS_NORM,
    MODULE_POST_EXPERTS_NORM,
    MODULE_POST_SHARED_EXPERT_NORM,

    /* The first three make a token's embeddings for all layers, and each layer has the others. */
    MODULE_LAYER_EMBEDDINGS,
    MODULE_LAYER_EMBEDDINGS_PROJECTION,
    MODULE_LAYER_EMBEDDINGS_NORM,
    MODULE_LAYER_EMBEDDING_GATE,
    MODULE_LAYER_EMBEDDING_OUTPUT,
    MODULE_POST_LAYER_EMBEDDING_NORM,

    MODULE_LAYER_SCALAR,

    MODULE_SINKS, /* One more score in the softmax of each query head. */

    /* A recurrent layer has these in place of attention's: see kernels/operands/recurrence.h. */
    MODULE_DELTA_QKV,
    MODULE_DELTA_Z,
    MODULE_DELTA_B,
    MODULE_DELTA_A,
    MODULE_DELTA_OUTPUT,
    MODULE_DELTA_CONV,
    MODULE_DELTA_A_LOG,
    MODULE_DELTA_DT_BIAS,
    MODULE_DELTA_NORM,

    MODULE_KIND_COUNT,
} ModuleKind;

static inline bool is_attention_kind(ModuleKind kind)
{
    return (kind >= MODULE_QUERY && kind <= MODULE_OUTPUT) || kind == MODULE_QKV ||
           kind == MODULE_QUERY_NORM || kind == MODULE_KEY_NORM || kind == MODULE_SINKS;
}

static inline bool is_delta_net_kind(ModuleKind kind)
{
    return kind >= MODULE_DELTA_QKV && kind <= MODULE_DELTA_NORM;
}

/* How a module's weight is used, which decides how it is loaded and what an adapter may change. */
typedef enum {
    MODULE_ROLE_EMBEDDING,  /* A table with a row for each token. */
    MODULE_ROLE_NORM,       /* The weight vector of an RMSNorm. */
    MODULE_ROLE_PARAMETER,  /* Floats, whose name is their tensor's. No adapter changes them. */
    MODULE_ROLE_PROJECTION, /* A linear layer inside the decoder. */
    MODULE_ROLE_EXPERTS,    /* One projection of every expert, stacked into one matrix. */
    MODULE_ROLE_HEAD,       /* A linear layer that reads the final hidden state. */
} ModuleRole;

/* The matrix products of a pass. The neighbouring modules of one kind run together. */
typedef enum {
    PRODUCT_NONE,
    PRODUCT_HEAD,
    PRODUCT_MIXER_INPUTS,
    PRODUCT_MIXER_OUTPUT,
    PRODUCT_MLP_INPUTS,
    PRODUCT_MLP_OUTPUT,
    PRODUCT_ROUTER,
    PRODUCT_EXPERTS,
    PRODUCT_SHARED_EXPERT_GATE,
    PRODUCT_LAYER_EMBEDDINGS,
    PRODUCT_LAYER_EMBEDDING_GATE,
    PRODUCT_LAYER_EMBEDDING_OUTPUT,
    PRODUCT_DELTA_INPUTS,
    PRODUCT_DELTA_GATES,
    PRODUCT_DELTA_OUTPUT,
    PRODUCT_KIND_COUNT,
} ProductKind;

typedef struct {
    const char *name; /* transformers' name without its prefix, such as "self_attn.q_proj". */
    ModuleRole role;
    bool is_in_layer;
    ProductKind product;
} ModuleTraits;

const ModuleTraits *module_traits(ModuleKind kind);

/* Some families have other names than those in the traits. */
typedef enum {
    NAMING_USUAL,
    NAMING_GRANITE_MOE,
    NAMING_GRANITE_4,
    NAMING_SHARED_EXPERT, /* Only the layers with experts have these names. */
    NAMING_GEMMA_4,
    NAMING_GPT_OSS,
    NAMING_COUNT,
} Naming;

/* Returns a module's name in transformers 5, without its prefix. */
const char *module_kind_name(ModuleKind kind, Naming naming);
