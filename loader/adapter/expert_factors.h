/*
 * Brings an adapter's tensors for experts into the stacked factors that the kernels read, from
 * every ExpertLayout. docs/adapters.md gives each layout's shapes.
 */
#pragma once

#include "loader/adapter/adapter_keys.h"
#include "loader/adapter/adapter_targets.h"
#include "loader/files/safetensors.h"

/* One A or B of the file. */
typedef struct {
    const SafetensorsEntry *entry;
    ExpertKey key;
    Role role;
    size_t site;

    /* The config's verdict on the tensor's own module. LAYOUT_PARAMETER uses its site's instead. */
    const Target *target;

    Tensor values; /* The first of its matrices. */
    size_t depth;  /* The number of its matrices, which is 1 unless it has three dimensions. */
} ExpertTensor;

typedef struct {
    const AdapterConfig *config;
    Text weights;
    const ModelTable *table;
    size_t expert_count;   /* The model's, or 0 if the model is unknown. */
    const Target *targets; /* Indexed by site. */

    ExpertTensor *tensors; /* The caller fills in each up to its `target`. */
    size_t tensor_count;

    bool interleaves_experts; /* As in ModelConfig. */
} ExpertInput;

/* Fills in the updates at the experts' sites. Without a model their values must not be read. */
Status expert_factors_attach(const ExpertInput *input, AdapterData *adapter);
