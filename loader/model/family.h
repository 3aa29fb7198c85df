/* What transformers does for each "model_type", and assumes where a config is silent. */
#pragma once

#include "common/json/json.h"
#include "loader/model/model_data.h"

typedef enum {
    WINDOW_NEVER,
    WINDOW_UNLESS_NULL,
    WINDOW_IF_ASKED,              /* By "use_sliding_window". */
    WINDOW_IF_ASKED_WITHOUT_ROPE, /* The same field gives one to the layers that skip RoPE. */
} WindowRule;

/* For fields that are absent. Zero: it is required, or follows from the others. */
typedef struct {
    size_t vocab_size;
    size_t hidden_size;
    size_t intermediate_size;
    size_t layer_count;
    size_t query_heads;
    size_t kv_heads;
    size_t head_size;
    size_t context;
    size_t original_context;
    size_t window;
    size_t window_period;  /* Every so many layers, one does not slide. */
    size_t no_rope_period; /* With 4, every fourth layer skips RoPE. */
    double norm_epsilon;
    double rope_theta;
    double attention_cap;
    double logit_cap;
    bool tied_head;
    Activation activation;
} Defaults;

typedef struct {
    const char *name;
    Defaults defaults;

    /* The settings that it has beyond those of every family, with spaces between them. */
    const char *own_fields;
    const char *activation_field;
    WindowRule window;

    bool reads_attention_bias;
    bool reads_mlp_bias;
    bool always_has_qkv_bias;
    bool has_head_norms;
    bool has_post_norms;
    bool is_fused;
    bool may_be_multimodal;
    bool is_in_text_config;   /* Its settings are one level down. */
    bool scales_embedding;    /* By the root of its width. */
    bool has_centred_norms;   /* Their weights are stored less one. */
    bool has_sliding_rope;    /* Layers that slide have a RoPE table of their own. */
    bool may_rotate_partly;   /* It heeds "partial_rotary_factor". */
    bool calls_longrope_yarn; /* In old configs. */
    bool has_obsolete_code;   /* Its folders still name what transformers has long had itself. */
} Family;

/* By the config's "model_type". */
Status family_find(const json_t *config, const Family **family);

/*
 * Returns why a transformers class, such as "LlamaBiModel", cannot be served even though its
 * tensors have a known family's names. It returns NULL for any other class.
 */
const char *family_class_problem(const char *class_name);

static inline bool family_reads(const Family *family, const char *field)
{
    return family->own_fields != NULL && name_in(field, family->own_fields);
}
