/* Computes the tensors that depend on both an adapter and the base model, such as DoRA's gains. */
#pragma once

#include "loader/adapter/adapter_data.h"
#include "worker/weights/model_weights.h"

/*
 * The derived tensors of one site. Each exists only if AdapterSite's field of that name is needed.
 */
typedef struct {
    Tensor weight;
    Tensor vector;
    Tensor gain;

    float *owned_vector;
    float *owned_gain;
} Derived;

/* `derived` has a zeroed entry for each site. Free each entry whether or not this succeeds. */
Status derive_all(const ModelWeights *model, const AdapterData *data, Derived *derived);
void derived_free(Derived *derived);
