#include "loader/model/family.h"

#include <stdio.h>
#include <string.h>

#define GEMMA_3                                                                     \
    .defaults = {.vocab_size = 262208,                                              \
                 .hidden_size = 2304,                                               \
                 .intermediate_size = 9216,                                         \
                 .layer_count = 26,                                                 \
                 .query_heads = 8,                                                  \
                 .kv_heads = 4,                                                     \
                 .head_size = 256,                                                  \
                 .context = 131072,                                                 \
                 .window = 4096,                                                    \
                 .window_period = 6,                                                \
                 .rope_theta = 1e6,                                                 \
                 .tied_head = true,                                                 \
                 .activation = ACTIVATION_GELU},                                    \
    .activation_field = "hidden_activation", .window = WINDOW_UNLESS_NULL,          \
    .reads_attention_bias = true, .has_head_norms = true, .has_post_norms = true,   \
    .may_be_multimodal = true, .scales_embedding = true, .has_centred_norms = true, \
    .has_sliding_rope = true

#define GEMMA_3_FIELDS \
    "hidden_activation query_pre_attn_scalar sliding_window_pattern rope_local_base_freq"

/* Gemma 4's "unified" models differ in these defaults, and lack GEMMA_4_EXTRA_FIELDS. */
#define GEMMA_4(default_context, default_window, default_embedding_size)                    \
    .defaults = {.vocab_size = 262144,                                                      \
                 .hidden_size = 2304,                                                       \
                 .intermediate_size = 9216,                                                 \
                 .layer_count = 30,                                                         \
                 .query_heads = 8,                                                          \
                 .kv_heads = 4,                                                             \
                 .head_size = 256,                                                          \
                 .full_head_size = 512,                                                     \
                 .layer_embedding_size = (default_embedding_size),                          \
                 .context = (default_context),                                              \
                 .window = (default_window),                                                \
                 .window_period = 6,                                                        \
                 .rope_theta = 1e6,                                                         \
                 .rope_proportion = 0.25,                                                   \
                 .attention_scale = 1,                                                      \
                 .tied_head = true,                                                         \
                 .activation = ACTIVATION_GELU,                                             \
                 .mixture = {.renormalizes = true}},                                        \
    .activation_field = "hidden_activation", .window = WINDOW_UNLESS_NULL,                  \
    .naming = NAMING_GEMMA_4, .reads_attention_bias = true, .has_head_norms = true,         \
    .has_post_norms = true, .has_mlp_beside_experts = true, .has_expert_norms = true,       \
    .normalizes_values = true, .has_layer_scalars = true, .ends_with_full_attention = true, \
    .may_be_multimodal = true, .scales_embedding = true, .has_sliding_rope = true

#define GEMMA_4_FIELDS                                                                        \
    "hidden_activation final_logit_softcapping use_bidirectional_attention per_layer_config " \
    "global_head_dim num_global_key_value_heads attention_k_eq_v num_kv_shared_layers "       \
    "use_double_wide_mlp"

#define GEMMA_4_EXTRA_FIELDS                                                                \
    " hidden_size_per_layer_input vocab_size_per_layer_input enable_moe_block num_experts " \
    "top_k_experts moe_intermediate_size"

#define GRANITE_FIELDS \
    "embedding_multiplier attention_multiplier residual_multiplier logits_scaling"

#define EXPERT_FIELDS "num_local_experts num_experts_per_tok"

#define QWEN_EXPERT_FIELDS \
    EXPERT_FIELDS " num_experts moe_intermediate_size decoder_sparse_step mlp_only_layers"

/* These divide RoPE among three axes, on which a token of text has the same position. */
#define AXES_FIELDS "mrope_section mrope_interleaved"

/* The arguments are the defaults in which the dense models differ from those with experts. */
#define QWEN_3_5(...)                                                                 \
    .defaults = {.vocab_size = 248320,                                                \
                 .intermediate_size = 12288,                                          \
                 .query_heads = 16,                                                   \
                 .head_size = 256,                                                    \
                 .context = 32768,                                                    \
                 .rotary_fraction = 0.25,                                             \
                 .delta_net = {.key_heads = 16,                                       \
                               .value_heads = 32,                                     \
                               .key_size = 128,                                       \
                               .value_size = 128,                                     \
                               .conv_width = 4},                                      \
                 __VA_ARGS__},                                                        \
    .rope_fields = AXES_FIELDS, .reads_attention_bias = true, .has_head_norms = true, \
    .gates_attention = true, .may_be_multimodal = true, .has_centred_norms = true,    \
    .may_rotate_partly = true

/* transformers ignores the last three. The state is float32, and the "mtp" layers only draft. */
#define QWEN_3_5_FIELDS                                                                        \
    "full_attention_interval linear_num_key_heads linear_num_value_heads linear_key_head_dim " \
    "linear_value_head_dim linear_conv_kernel_dim attn_output_gate output_gate_type "          \
    "mamba_ssm_dtype mtp_num_hidden_layers mtp_use_dedicated_embeddings"

#define QWEN_3_5_DENSE \
    QWEN_3_5(.hidden_size = 4096, .layer_count = 32, .kv_heads = 4), .own_fields = QWEN_3_5_FIELDS

#define QWEN_3_5_MOE                                                                              \
    QWEN_3_5(.hidden_size = 2048, .layer_count = 40, .kv_heads = 2, .shared_expert_size = 512,    \
             .mixture = {.count = 256, .chosen = 8, .width = 512, .renormalizes = true}),         \
        .own_fields = QWEN_3_5_FIELDS                                                             \
        " num_experts num_experts_per_tok moe_intermediate_size shared_expert_intermediate_size", \
        .shared_expert_field = "shared_expert_intermediate_size", .naming = NAMING_SHARED_EXPERT, \
        .gates_shared_expert = true

static const Family families[] = {
    {
        .name = "llama",
        .defaults = {.context = 2048},
        .reads_attention_bias = true,
        .reads_mlp_bias = true,
    },
    {
        .name = "mistral",
        .defaults = {.kv_heads = 8, .context = 131072, .window = 4096},
        .window = WINDOW_UNLESS_NULL,
    },
    {
        .name = "ministral3",
        .defaults = {.kv_heads = 8, .head_size = 128, .context = 262144, .norm_epsilon = 1e-5},
        .rope_fields =
            "llama_4_scaling_beta original_max_position_embeddings max_position_embeddings",
        .window = WINDOW_UNLESS_NULL,
    },
    {
        .name = "mistral3",
        .defaults = {.tied_head = true},
        .text_families = {"mistral", "ministral3"},
        .may_be_multimodal = true,
        .is_in_text_config = true,
    },
    {
        .name = "mixtral",
        .defaults = {.kv_heads = 8,
                     .context = 131072,
                     .norm_epsilon = 1e-5,
                     .rope_theta = 1e6,
                     .mixture = {.count = 8, .chosen = 2, .renormalizes = true}},
        .own_fields = EXPERT_FIELDS " num_experts",
        .window = WINDOW_UNLESS_NULL,
    },
    {
        .name = "qwen2",
        .defaults = {.kv_heads = 32, .context = 32768, .window = 4096},
        .window = WINDOW_IF_ASKED,
        .always_has_qkv_bias = true,
    },
    {
        .name = "qwen2_moe",
        .defaults = {.kv_heads = 16,
                     .shared_expert_size = 5632,
                     .context = 32768,
                     .window = 4096,
                     .window_period = 2,
                     .mixture = {.count = 60, .chosen = 4, .width = 1408}},
        .own_fields = QWEN_EXPERT_FIELDS " norm_topk_prob shared_expert_intermediate_size qkv_bias",
        .shared_expert_field = "shared_expert_intermediate_size",
        .window = WINDOW_IF_ASKED_IN_FIRST_LAYERS,
        .naming = NAMING_SHARED_EXPERT,
        .always_has_qkv_bias = true,
        .gates_shared_expert = true,
    },
    {
        .name = "qwen3",
        .defaults = {.kv_heads = 32, .head_size = 128, .context = 32768, .window = 4096},
        .window = WINDOW_IF_ASKED,
        .reads_attention_bias = true,
        .has_head_norms = true,
    },
    {
        .name = "qwen3_moe",
        .defaults = {.kv_heads = 4,
                     .context = 32768,
                     .window = 4096,
                     .mixture = {.count = 128, .chosen = 8, .width = 768}},
        .own_fields = QWEN_EXPERT_FIELDS " norm_topk_prob",
        .window = WINDOW_IF_ASKED_IN_ALL_LAYERS,
        .reads_attention_bias = true,
        .has_head_norms = true,
    },
    {
        .name = "qwen3_vl",
        .defaults = {.kv_heads = 32, .head_size = 128, .context = 128000, .rope_theta = 5e5},
        .rope_fields = AXES_FIELDS,
        .reads_attention_bias = true,
        .has_head_norms = true,
        .may_be_multimodal = true,
        .is_in_text_config = true,
    },
    {
        .name = "qwen3_vl_moe",
        .defaults = {.kv_heads = 16,
                     .context = 128000,
                     .rope_theta = 5e5,
                     .mixture = {.count = 60, .chosen = 4, .width = 1408, .renormalizes = true}},
        .own_fields = QWEN_EXPERT_FIELDS,
        .rope_fields = AXES_FIELDS,
        .reads_attention_bias = true,
        .has_head_norms = true,
        .may_transpose_experts = true,
        .may_be_multimodal = true,
        .is_in_text_config = true,
    },
    {.name = "qwen3_5", .is_in_text_config = true, QWEN_3_5_DENSE},
    {.name = "qwen3_5_text", QWEN_3_5_DENSE},
    {.name = "qwen3_5_moe", .is_in_text_config = true, QWEN_3_5_MOE},
    {.name = "qwen3_5_moe_text", QWEN_3_5_MOE},
    {
        .name = "granite",
        .defaults = {.context = 2048},
        .own_fields = GRANITE_FIELDS,
        .reads_attention_bias = true,
        .reads_mlp_bias = true,
    },
    {
        .name = "granitemoe",
        .defaults = {.context = 2048, .mixture = {.count = 8, .chosen = 2, .renormalizes = true}},
        .own_fields = GRANITE_FIELDS " " EXPERT_FIELDS,
        .naming = NAMING_GRANITE_MOE,
        .reads_attention_bias = true,
    },
    {
        .name = "granitemoeshared",
        .defaults = {.context = 2048, .mixture = {.count = 8, .chosen = 2, .renormalizes = true}},
        .own_fields = GRANITE_FIELDS " " EXPERT_FIELDS " shared_intermediate_size",
        .shared_expert_field = "shared_intermediate_size",
        .naming = NAMING_GRANITE_4,
        .reads_attention_bias = true,
        .has_fused_mlp = true,
    },
    {
        .name = "granitemoehybrid",
        .defaults = {.intermediate_size = 1024,
                     .context = 2048,
                     .mixture = {.count = 8, .chosen = 2, .width = 11008, .renormalizes = true}},
        .own_fields = GRANITE_FIELDS
        " " EXPERT_FIELDS
        " shared_intermediate_size position_embedding_type normalization_function init_method "
        "time_step_limit mamba_n_heads mamba_n_groups mamba_d_state mamba_d_head mamba_d_conv "
        "mamba_expand mamba_chunk_size mamba_conv_bias mamba_proj_bias",
        .naming = NAMING_GRANITE_4,
        .reads_attention_bias = true,
        .has_fused_mlp = true,
        .is_hybrid = true,
        .has_mlp_beside_experts = true,
    },
    {
        .name = "gemma2",
        .defaults = {.kv_heads = 4,
                     .head_size = 256,
                     .context = 8192,
                     .window = 4096,
                     .window_period = 2,
                     .attention_cap = 50,
                     .logit_cap = 30,
                     .tied_head = true,
                     .activation = ACTIVATION_GELU},
        .own_fields = "hidden_activation query_pre_attn_scalar attn_logit_softcapping "
                      "final_logit_softcapping",
        .activation_field = "hidden_activation",
        .window = WINDOW_UNLESS_NULL,
        .reads_attention_bias = true,
        .has_post_norms = true,
        .scales_embedding = true,
        .has_centred_norms = true,
    },
    {
        .name = "gemma3",
        .own_fields = GEMMA_3_FIELDS,
        .is_in_text_config = true,
        GEMMA_3,
    },
    {
        .name = "gemma3_text",
        .own_fields = GEMMA_3_FIELDS " final_logit_softcapping",
        GEMMA_3,
    },
    {
        .name = "gemma4",
        .own_fields = GEMMA_4_FIELDS GEMMA_4_EXTRA_FIELDS,
        .is_in_text_config = true,
        GEMMA_4(131072, 512, 256),
    },
    {
        .name = "gemma4_text",
        .own_fields = GEMMA_4_FIELDS GEMMA_4_EXTRA_FIELDS,
        GEMMA_4(131072, 512, 256),
    },
    {
        .name = "gemma4_unified",
        .own_fields = GEMMA_4_FIELDS,
        .is_in_text_config = true,
        GEMMA_4(262144, 1024, 0),
    },
    {
        .name = "gemma4_unified_text",
        .own_fields = GEMMA_4_FIELDS,
        GEMMA_4(262144, 1024, 0),
    },
    {
        .name = "gpt_oss",
        .defaults =
            {.kv_heads = 8,
             .head_size = 64,
             .context = 131072,
             .window = 128,
             .window_period = 2,
             .norm_epsilon = 1e-5,
             .rope_theta = 150000,
             .attention_bias = true,
             .mixture = {.count = 128, .chosen = 4, .renormalizes = true, .clamp = {7, 1.702F}}},

        /* The last two repeat other fields under OpenAI's names, and transformers ignores them. */
        .own_fields = EXPERT_FIELDS
        " num_experts swiglu_limit swiglu_alpha experts_per_token initial_context_length",
        .window = WINDOW_UNLESS_NULL,
        .naming = NAMING_GPT_OSS,
        .reads_attention_bias = true,
        .interleaves_experts = true,
        .has_expert_biases = true,
        .has_sinks = true,
        .needs_rope_block = true,
    },
    {
        .name = "phi3",
        .defaults = {.context = 4096, .original_context = 4096, .norm_epsilon = 1e-5},
        .window = WINDOW_UNLESS_NULL,
        .is_fused = true,
        .may_rotate_partly = true,
        .calls_longrope_yarn = true,
        .has_obsolete_code = true,
    },
    {
        .name = "smollm3",
        .defaults = {.kv_heads = 4,
                     .context = 32768,
                     .no_rope_period = 4,
                     .rope_theta = 2e6,
                     .tied_head = true},
        .own_fields = "no_rope_layers no_rope_layer_interval",
        .window = WINDOW_IF_ASKED_WITHOUT_ROPE,
        .reads_attention_bias = true,
        .reads_mlp_bias = true,
    },
};

/* Well-known families that cannot be served, and what they would need. */
static const struct {
    const char *names;
    const char *problem;
} unserved[] = {
    {"gemma4_assistant gemma4_unified_assistant",
     "it only drafts tokens from another model's keys and values; serve that model"},
    {"qwen3_next", "its recurrent layers store their projections interleaved by head, in "
                   "'in_proj_qkvz' and 'in_proj_ba'; use a Qwen3.5"},
    {"qwen4_exp qwen4_exp_text",
     "it has several residual streams, sparse attention, and embeddings of n-grams"},
};

#define USE_A_DECODER "use a causal decoder, such as Qwen3-Embedding or Qwen3-Reranker"

static bool is_encoder(const char *type)
{
    return strstr(type, "bert") != NULL ||
           name_in(type, "electra mpnet longformer big_bird gte new t5 mt5");
}

const char *family_class_problem(const char *class_name)
{
    static const char *const bidirectional[] = {"Bidirectional", "BiModel", "BiFor", "Encoder",
                                                "ForMaskedLM"};

    for (size_t index = 0; index < COUNT_OF(bidirectional); index++) {
        if (strstr(class_name, bidirectional[index]) != NULL) {
            return "that class has bidirectional attention; " USE_A_DECODER;
        }
    }
    if (ends_with(class_name, "ForTokenClassification") ||
        ends_with(class_name, "ForQuestionAnswering")) {
        return "that class labels each token, and only whole sequences can be classified";
    }
    return NULL;
}

/* Refuses with "it must be llama, mistral, ... or phi3". */
static Status refuse_unknown_family(const json_t *config)
{
    char remedy[512] = "it must be";

    for (size_t index = 0; index < COUNT_OF(families); index++) {
        const char *separator = index == 0 ? " " : index + 1 < COUNT_OF(families) ? ", " : " or ";
        size_t used = strlen(remedy);

        snprintf(remedy + used, sizeof remedy - used, "%s%s", separator, families[index].name);
    }
    return json_unsupported_field(config, "model_type", remedy);
}

static const Family *family_named(const char *name)
{
    for (size_t index = 0; index < COUNT_OF(families); index++) {
        if (strcmp(name, families[index].name) == 0) {
            return &families[index];
        }
    }
    return NULL;
}

Status family_find(const json_t *config, const Family **family)
{
    const char *type = json_text(json_field(config, "model_type")).data;

    *family = family_named(type);
    if (*family != NULL) {
        return success();
    }
    if (is_encoder(type)) {
        return json_unsupported_field(
            config, "model_type", "it is an encoder, with bidirectional attention; " USE_A_DECODER);
    }
    for (size_t index = 0; index < COUNT_OF(unserved); index++) {
        if (name_in(type, unserved[index].names)) {
            return json_unsupported_field(config, "model_type", unserved[index].problem);
        }
    }
    return refuse_unknown_family(config);
}

Status family_find_text(const json_t *text_config, const Family *outer, const Family **family)
{
    const char *const *names = outer->text_families;
    const char *type = names[0];
    char remedy[128];

    *family = outer;
    if (type == NULL) {
        return success();
    }

    TRY(json_get_string(text_config, "model_type", &type));
    if (strcmp(type, names[0]) == 0 || strcmp(type, names[1]) == 0) {
        *family = family_named(type);
        return success();
    }
    snprintf(remedy, sizeof remedy, "it must be %s or %s", names[0], names[1]);
    return json_unsupported_field(text_config, "model_type", remedy);
}
