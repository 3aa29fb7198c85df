#include "loader/model/module_kinds.h"

#include <stddef.h>

static const ModuleTraits traits[MODULE_KIND_COUNT] = {
    [MODULE_EMBEDDING] = {"embed_tokens", MODULE_ROLE_EMBEDDING},
    [MODULE_FINAL_NORM] = {"norm", MODULE_ROLE_NORM},
    [MODULE_HEAD] = {"lm_head", MODULE_ROLE_HEAD, false, PRODUCT_HEAD},
    [MODULE_SCORE] = {"score", MODULE_ROLE_HEAD},

    [MODULE_QUERY] = {"self_attn.q_proj", MODULE_ROLE_PROJECTION, true, PRODUCT_MIXER_INPUTS},
    [MODULE_KEY] = {"self_attn.k_proj", MODULE_ROLE_PROJECTION, true, PRODUCT_MIXER_INPUTS},
    [MODULE_VALUE] = {"self_attn.v_proj", MODULE_ROLE_PROJECTION, true, PRODUCT_MIXER_INPUTS},
    [MODULE_QKV] = {"self_attn.qkv_proj", MODULE_ROLE_PROJECTION, true, PRODUCT_MIXER_INPUTS},
    [MODULE_OUTPUT] = {"self_attn.o_proj", MODULE_ROLE_PROJECTION, true, PRODUCT_MIXER_OUTPUT},
    [MODULE_QUERY_NORM] = {"self_attn.q_norm", MODULE_ROLE_NORM, true},
    [MODULE_KEY_NORM] = {"self_attn.k_norm", MODULE_ROLE_NORM, true},

    [MODULE_GATE] = {"mlp.gate_proj", MODULE_ROLE_PROJECTION, true, PRODUCT_MLP_INPUTS},
    [MODULE_UP] = {"mlp.up_proj", MODULE_ROLE_PROJECTION, true, PRODUCT_MLP_INPUTS},
    [MODULE_GATE_UP] = {"mlp.gate_up_proj", MODULE_ROLE_PROJECTION, true, PRODUCT_MLP_INPUTS},
    [MODULE_DOWN] = {"mlp.down_proj", MODULE_ROLE_PROJECTION, true, PRODUCT_MLP_OUTPUT},

    [MODULE_ROUTER] = {"mlp.gate", MODULE_ROLE_PROJECTION, true, PRODUCT_ROUTER},
    [MODULE_EXPERT_GATE] = {"mlp.experts.gate_proj", MODULE_ROLE_EXPERTS, true, PRODUCT_EXPERTS},
    [MODULE_EXPERT_UP] = {"mlp.experts.up_proj", MODULE_ROLE_EXPERTS, true, PRODUCT_EXPERTS},
    [MODULE_EXPERT_DOWN] = {"mlp.experts.down_proj", MODULE_ROLE_EXPERTS, true, PRODUCT_EXPERTS},

    [MODULE_ATTENTION_NORM] = {"input_layernorm", MODULE_ROLE_NORM, true},
    [MODULE_POST_ATTENTION_NORM] = {"post_attention_layernorm", MODULE_ROLE_NORM, true},
    [MODULE_PRE_MLP_NORM] = {"pre_feedforward_layernorm", MODULE_ROLE_NORM, true},
    [MODULE_POST_MLP_NORM] = {"post_feedforward_layernorm", MODULE_ROLE_NORM, true},

    [MODULE_SHARED_EXPERT_GATE] = {"mlp.shared_expert_gate", MODULE_ROLE_PROJECTION, true,
                                   PRODUCT_SHARED_EXPERT_GATE},
    [MODULE_ROUTER_NORM] = {"router.scale", MODULE_ROLE_PARAMETER, true},
    [MODULE_EXPERT_SCALES] = {"router.per_expert_scale", MODULE_ROLE_PARAMETER, true},
    [MODULE_PRE_EXPERTS_NORM] = {"pre_feedforward_layernorm_2", MODULE_ROLE_NORM, true},
    [MODULE_POST_EXPERTS_NORM] = {"post_feedforward_layernorm_2", MODULE_ROLE_NORM, true},
    [MODULE_POST_SHARED_EXPERT_NORM] = {"post_feedforward_layernorm_1", MODULE_ROLE_NORM, true},

    [MODULE_LAYER_EMBEDDINGS] = {"embed_tokens_per_layer", MODULE_ROLE_EMBEDDING},
    [MODULE_LAYER_EMBEDDINGS_PROJECTION] = {"per_layer_model_projection", MODULE_ROLE_PROJECTION,
                                            false, PRODUCT_LAYER_EMBEDDINGS},
    [MODULE_LAYER_EMBEDDINGS_NORM] = {"per_layer_projection_norm", MODULE_ROLE_NORM},
    [MODULE_LAYER_EMBEDDING_GATE] = {"per_layer_input_gate", MODULE_ROLE_PROJECTION, true,
                                     PRODUCT_LAYER_EMBEDDING_GATE},
    [MODULE_LAYER_EMBEDDING_OUTPUT] = {"per_layer_projection", MODULE_ROLE_PROJECTION, true,
                                       PRODUCT_LAYER_EMBEDDING_OUTPUT},
    [MODULE_POST_LAYER_EMBEDDING_NORM] = {"post_per_layer_input_norm", MODULE_ROLE_NORM, true},

    [MODULE_SINKS] = {"self_attn.sinks", MODULE_ROLE_PARAMETER, true},
    [MODULE_LAYER_SCALAR] = {"layer_scalar", MODULE_ROLE_PARAMETER, true},

    [MODULE_DELTA_QKV] = {"linear_attn.in_proj_qkv", MODULE_ROLE_PROJECTION, true,
                          PRODUCT_DELTA_INPUTS},
    [MODULE_DELTA_Z] = {"linear_attn.in_proj_z", MODULE_ROLE_PROJECTION, true,
                        PRODUCT_DELTA_INPUTS},
    [MODULE_DELTA_B] = {"linear_attn.in_proj_b", MODULE_ROLE_PROJECTION, true, PRODUCT_DELTA_GATES},
    [MODULE_DELTA_A] = {"linear_attn.in_proj_a", MODULE_ROLE_PROJECTION, true, PRODUCT_DELTA_GATES},
    [MODULE_DELTA_OUTPUT] = {"linear_attn.out_proj", MODULE_ROLE_PROJECTION, true,
                             PRODUCT_DELTA_OUTPUT},
    [MODULE_DELTA_CONV] = {"linear_attn.conv1d.weight", MODULE_ROLE_PARAMETER, true},
    [MODULE_DELTA_A_LOG] = {"linear_attn.A_log", MODULE_ROLE_PARAMETER, true},
    [MODULE_DELTA_DT_BIAS] = {"linear_attn.dt_bias", MODULE_ROLE_PARAMETER, true},
    [MODULE_DELTA_NORM] = {"linear_attn.norm", MODULE_ROLE_NORM, true},
};

const ModuleTraits *module_traits(ModuleKind kind)
{
    return &traits[kind];
}

#define GRANITE_EXPERTS                                          \
    [MODULE_ROUTER] = "block_sparse_moe.router",                 \
    [MODULE_EXPERT_GATE] = "block_sparse_moe.experts.gate_proj", \
    [MODULE_EXPERT_UP] = "block_sparse_moe.experts.up_proj",     \
    [MODULE_EXPERT_DOWN] = "block_sparse_moe.experts.down_proj"

const char *module_kind_name(ModuleKind kind, Naming naming)
{
    static const char *const names[NAMING_COUNT][MODULE_KIND_COUNT] = {
        [NAMING_GRANITE_MOE] = {GRANITE_EXPERTS},
        [NAMING_GRANITE_4] = {[MODULE_GATE_UP] = "shared_mlp.input_linear",
                              [MODULE_DOWN] = "shared_mlp.output_linear",
                              GRANITE_EXPERTS},
        [NAMING_SHARED_EXPERT] = {[MODULE_GATE] = "mlp.shared_expert.gate_proj",
                                  [MODULE_UP] = "mlp.shared_expert.up_proj",
                                  [MODULE_DOWN] = "mlp.shared_expert.down_proj"},
        [NAMING_GPT_OSS] = {[MODULE_ROUTER] = "mlp.router"},
        [NAMING_GEMMA_4] = {[MODULE_ROUTER] = "router.proj",
                            [MODULE_EXPERT_GATE] = "experts.gate_proj",
                            [MODULE_EXPERT_UP] = "experts.up_proj",
                            [MODULE_EXPERT_DOWN] = "experts.down_proj"},
    };

    return names[naming][kind] != NULL ? names[naming][kind] : traits[kind].name;
}
