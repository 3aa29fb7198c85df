/* What an adapter needs on the device that follows from it and the base model together. */
#pragma once

#include "loader/adapter_data.h"
#include "worker/weights/model_weights.h"

/* For one site. Each tensor exists only if AdapterSite's field of that name is needed. */
typedef struct {
    Tensor weight;
    Tensor vector;
    Tensor gain;

    float *owned_vector;
    float *owned_gain;
} Derived;

/* Free `derived`, which starts zeroed, whether or not this succeeds. */
Status derive(const ModelWeights *model, size_t site, const ModuleUpdate *update, Derived *derived);
void derived_free(Derived *derived);
