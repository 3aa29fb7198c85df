/* The base model on the device. It never changes once it is there. */
#pragma once

#include "kernels/backend.h"
#include "loader/model_data.h"

typedef struct {
    Backend *backend;
    ModelConfig config;
    DeviceMemory memory;
    bool is_quantized;
    DType input_dtype; /* As in PassLimits. */

    /* By site. */
    Matrix *matrices;
    const float **vectors; /* device: a norm's weight or a projection's bias */

    const float *rope_frequencies; /* device */
} ModelWeights;

/* Destroy the weights whether or not this succeeds. The back end must outlast them. */
Status model_weights_create(Backend *backend, const ModelData *data, bool quantize,
                            DType input_dtype, ModelWeights *weights);
void model_weights_destroy(ModelWeights *weights);
