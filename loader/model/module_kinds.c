#include "loader/model/module_kinds.h"

#include <stddef.h>

static const ModuleTraits traits[MODULE_KIND_COUNT] = {
    [MODULE_EMBEDDING] = {"embed_tokens", MODULE_ROLE_EMBEDDING},
    [MODULE_FINAL_NORM] = {"norm", MODULE_ROLE_NORM},
    [MODULE_HEAD] = {"lm_head", MODULE_ROLE_HEAD},
    [MODULE_SCORE] = {"score", MODULE_ROLE_HEAD},

    [MODULE_QUERY] = {"self_attn.q_proj", MODULE_ROLE_PROJECTION, true},
    [MODULE_KEY] = {"self_attn.k_proj", MODULE_ROLE_PROJECTION, true},
    [MODULE_VALUE] = {"self_attn.v_proj", MODULE_ROLE_PROJECTION, true},
    [MODULE_QKV] = {"self_attn.qkv_proj", MODULE_ROLE_PROJECTION, true},
    [MODULE_OUTPUT] = {"self_attn.o_proj", MODULE_ROLE_PROJECTION, true},
    [MODULE_QUERY_NORM] = {"self_attn.q_norm", MODULE_ROLE_NORM, true},
    [MODULE_KEY_NORM] = {"self_attn.k_norm", MODULE_ROLE_NORM, true},

    [MODULE_GATE] = {"mlp.gate_proj", MODULE_ROLE_PROJECTION, true},
    [MODULE_UP] = {"mlp.up_proj", MODULE_ROLE_PROJECTION, true},
    [MODULE_GATE_UP] = {"mlp.gate_up_proj", MODULE_ROLE_PROJECTION, true},
    [MODULE_DOWN] = {"mlp.down_proj", MODULE_ROLE_PROJECTION, true},

    [MODULE_ROUTER] = {"mlp.gate", MODULE_ROLE_PROJECTION, true},
    [MODULE_EXPERT_GATE] = {"mlp.experts.gate_proj", MODULE_ROLE_EXPERTS, true},
    [MODULE_EXPERT_UP] = {"mlp.experts.up_proj", MODULE_ROLE_EXPERTS, true},
    [MODULE_EXPERT_DOWN] = {"mlp.experts.down_proj", MODULE_ROLE_EXPERTS, true},

    [MODULE_ATTENTION_NORM] = {"input_layernorm", MODULE_ROLE_NORM, true},
    [MODULE_POST_ATTENTION_NORM] = {"post_attention_layernorm", MODULE_ROLE_NORM, true},
    [MODULE_PRE_MLP_NORM] = {"pre_feedforward_layernorm", MODULE_ROLE_NORM, true},
    [MODULE_POST_MLP_NORM] = {"post_feedforward_layernorm", MODULE_ROLE_NORM, true},
};

const ModuleTraits *module_traits(ModuleKind kind)
{
    return &traits[kind];
}

const char *module_kind_name(ModuleKind kind, Naming naming)
{
    static const char *const names[NAMING_COUNT][MODULE_KIND_COUNT] = {
        [NAMING_GRANITE_MOE] = {[MODULE_ROUTER] = "block_sparse_moe.router",
                                [MODULE_EXPERT_GATE] = "block_sparse_moe.experts.gate_proj",
                                [MODULE_EXPERT_UP] = "block_sparse_moe.experts.up_proj",
                                [MODULE_EXPERT_DOWN] = "block_sparse_moe.experts.down_proj"},
        [NAMING_GRANITE_4] = {[MODULE_GATE_UP] = "shared_mlp.input_linear",
                              [MODULE_DOWN] = "shared_mlp.output_linear"},
    };

    return names[naming][kind] != NULL ? names[naming][kind] : traits[kind].name;
}
