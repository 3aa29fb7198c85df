/* Which modules an adapter's config selects, and for what, by PEFT's own rules. */
#pragma once

#include "loader/adapter/adapter_config.h"
#include "loader/model/module_names.h"

/* What the config says of one site. */
typedef struct {
    const Module *module;
    ModuleName name;
    bool has_lora;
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
} TrainedClass;

/* Fills in a zeroed Target for each site of the table. */
Status adapter_targets_select(const AdapterConfig *config, const ModelTable *table,
                              const TrainedClass *trained, Target *targets);
