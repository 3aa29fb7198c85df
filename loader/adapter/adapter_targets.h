/* Which modules an adapter's config selects, and for what, by PEFT's own rules. */
#pragma once

#include "loader/adapter/adapter_config.h"
#include "loader/model/module_names.h"

#define MODULE_FIELDS \
    "'target_modules', 'exclude_modules', 'layers_to_transform' and 'modules_to_save'"

/* What the config says of one site, or of one expert's projection. */
typedef struct {
    const Module *module;
    ModuleName name;
    bool is_parameter; /* The name is a parameter's, which only "target_parameters" selects. */
    bool is_qkv_part;  /* The name is that of a part of `in_proj_qkv`: see split_qkv.h. */
    bool has_lora;
    bool is_optional;  /* It has LoRA only if the file has tensors for it. */
    bool is_saved;     /* "modules_to_save" selects the module. */
    bool may_be_saved; /* Older PEFT would select it, as it let "norm" match "input_layernorm". */
    size_t rank;
    double alpha;

    /* The module's "trainable_token_indices", owned by the config, or NULL. */
    const json_t *token_indices;

    bool is_matched; /* These two flags are scratch space for the selection. */
    bool is_settled;
} Target;

/*
 * The transformers class that an adapter was trained on, as far as the adapter's files show it.
 * PEFT matched the config against the modules of that class, which need not be the served one.
 */
typedef struct {
    Nesting nesting;
    bool has_lm_head;
    bool has_score;
    bool is_tied; /* The class has an lm_head, which shares the embedding's weight. */
    bool has_tinker_head;
    bool calls_head_embedding; /* The lm_head goes by TINKER_TIED_HEAD. */
    bool splits_qkv;

    ModuleName router; /* The name of one layer's router, or empty if no tensor shows it. */
    bool
        has_linear_experts; /* It has Granite's input_linear and output_linear of transformers 4. */
} TrainedClass;

/*
 * Fills in `count` targets. They start with a zeroed one for each site of the table, where a stack
 * of experts stands for the parameter that holds it. Any others are modules inside the experts or
 * parts of `in_proj_qkv`, and already have their `module` and `name`.
 */
Status adapter_targets_select(const AdapterConfig *config, const ModelTable *table,
                              const TrainedClass *trained, Target *targets, size_t count);

/* Checks the rank of the factor `name` against its target, and gives the scale of the update. */
Status target_scale(const AdapterConfig *config, const Target *target, const char *name,
                    size_t rank, float *scale);

/* Refuses a tensor that no target asks for. `fields` are those that would have to. */
Status refuse_unasked(const char *name, const char *fields);
