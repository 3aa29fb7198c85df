/* What an adapter needs on the device that follows from it and the base model together. */
#pragma once

#include "loader/adapter/adapter_data.h"
#include "worker/weights/model_weights.h"

/* For one site. Each tensor exists only if AdapterSite's field of that name is needed. */
typedef struct {
    Tensor weight;
    Tensor vector;
    Tensor gain;

    float *owned_vector;
    float *owned_gain;
} Derived;

/* `derived` is by site, and starts zeroed. Free each of them whether or not this succeeds. */
Status derive_all(const ModelWeights *model, const AdapterData *data, Derived *derived);
void derived_free(Derived *derived);
