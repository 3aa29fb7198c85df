/*
 * The table of model families. A row says what transformers does for one "model_type", and what it
 * assumes for the fields that a config leaves out.
 */
#pragma once

#include "common/json/json.h"
#include "loader/model/model_data.h"

typedef enum {
    WINDOW_NEVER,
    WINDOW_UNLESS_NULL,
    WINDOW_IF_ASKED, /* "use_sliding_window" turns it on from layer "max_window_layers". */
    WINDOW_IF_ASKED_IN_ALL_LAYERS,
    WINDOW_IF_ASKED_IN_FIRST_LAYERS, /* It is on before layer "max_window_layers". */

    /* "use_sliding_window" turns it on for the layers that skip RoPE. */
    WINDOW_IF_ASKED_WITHOUT_ROPE,
} WindowRule;

/*
 * The values of absent fields. A zero means that the field is required, follows from other fields,
 * or has Llama's default.
 */
typedef struct {
    size_t vocab_size;
    size_t hidden_size;
    size_t intermediate_size;
    size_t layer_count;
    size_t query_heads;
    size_t kv_heads;
    size_t head_size;
    size_t full_head_size; /* The head size of the layers that do not slide. */
    size_t layer_embedding_size;
    size_t shared_expert_size;
    size_t context;
    size_t original_context;
    size_t window;
    size_t window_period;  /* With 6, every sixth layer has full attention. */
    size_t no_rope_period; /* With 4, every fourth layer skips RoPE. */
    double norm_epsilon;
    double rope_theta;
    double rope_proportion; /* Unless it is 0, full layers have proportional RoPE. */
    double rotary_fraction; /* The share of a head that RoPE turns. */
    double attention_scale;
    double attention_cap;
    double logit_cap;
    bool tied_head;
    bool attention_bias;
    Activation activation;
    Mixture mixture;    /* Its count is 0 in a family without experts. */
    DeltaNet delta_net; /* Its sizes are 0 in a family without recurrent layers. */
} Defaults;

typedef struct {
    const char *name;
    Defaults defaults;

    /* The config fields that this family reads besides the common ones, separated by spaces. */
    const char *own_fields;
    const char *rope_fields; /* The same for the fields of its RoPE block. */
    const char *activation_field;
    const char *shared_expert_field; /* The field that has the shared expert's width. */

    /*
     * A multimodal family that wraps others names them here, and "text_config" says which one it
     * has. The first is the default.
     */
    const char *text_families[2];

    WindowRule window;
    Naming naming;

    bool reads_attention_bias;
    bool reads_mlp_bias;
    bool always_has_qkv_bias;
    bool has_head_norms;
    bool has_post_norms;
    bool is_fused;
    bool has_fused_mlp;
    bool is_hybrid; /* Unless its config says otherwise, it has Mamba layers, and experts too. */
    bool has_mlp_beside_experts; /* Its usual MLP is the shared expert. */
    bool gates_shared_expert;
    bool has_expert_norms;
    bool may_transpose_experts;
    bool interleaves_experts;
    bool has_expert_biases; /* Its router has one too. */
    bool has_sinks;
    bool gates_attention;
    bool needs_rope_block; /* transformers would make up a scaled RoPE for a config without one. */
    bool normalizes_values;
    bool has_layer_scalars;
    bool ends_with_full_attention; /* Its last layer never slides, whatever the config says. */
    bool may_be_multimodal;
    bool is_in_text_config;   /* The settings are inside the config's "text_config". */
    bool scales_embedding;    /* The embedding is multiplied by sqrt(hidden_size). */
    bool has_centred_norms;   /* A norm multiplies by 1 + weight. */
    bool has_sliding_rope;    /* Layers that slide have a RoPE table of their own. */
    bool may_rotate_partly;   /* The family reads "partial_rotary_factor". */
    bool calls_longrope_yarn; /* Its old configs say "yarn" and mean LongRoPE. */
    bool has_obsolete_code;   /* "auto_map" is ignored, since transformers now has that code. */
} Family;

/* Finds the family for a config's "model_type", or refuses that type by name. */
Status family_find(const json_t *config, const Family **family);

/* Finds the family whose settings a "text_config" has. That is `outer` unless it wraps others. */
Status family_find_text(const json_t *text_config, const Family *outer, const Family **family);

/*
 * Returns why a transformers class, such as "LlamaBiModel", cannot be served even though its
 * tensors have a known family's names. It returns NULL for any other class.
 */
const char *family_class_problem(const char *class_name);

static inline bool family_has_recurrence(const Family *family)
{
    return family->defaults.delta_net.value_heads > 0;
}

static inline bool family_reads(const Family *family, const char *field)
{
    return family->own_fields != NULL && name_in(field, family->own_fields);
}

static inline bool family_reads_in_rope(const Family *family, const char *field)
{
    return family->rope_fields != NULL && name_in(field, family->rope_fields);
}
