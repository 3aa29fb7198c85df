/* The base model on the device. It never changes once it is there. */
#pragma once

#include "kernels/backend.h"
#include "loader/model/model_data.h"

/* What the operator has asked to have rounded to 8 bits. */
typedef struct {
    bool weights;     /* Rounds the matrices that were not saved quantised. */
    bool activations; /* Rounds the inputs of every matrix that has integer codes. */
} Rounding;

typedef struct {
    Backend *backend;
    ModelConfig config;
    ModelTable table;
    DeviceMemory memory;
    Rounding rounding;
    DType input_dtype; /* The type of the products' inputs: see PassLimits. */

    /* These three arrays are indexed by site, and their entries point into device memory. */
    Matrix *matrices;
    const float **vectors;         /* A norm's weight or a projection's bias. */
    const uint32_t **input_orders; /* See Linear in kernels/operands.h. */

    const float *rope_frequencies[ROPE_TABLE_COUNT]; /* These are in device memory. */
} ModelWeights;

/* Whether a site's matrix will be multiplied in integers. */
bool is_integer_matrix(const ModelData *data, size_t site, Rounding rounding);

/* Destroy the weights whether or not this succeeds. The back end must outlast them. */
Status model_weights_create(Backend *backend, const ModelData *data, Rounding rounding,
                            DType input_dtype, ModelWeights *weights);
void model_weights_destroy(ModelWeights *weights);

/*
 * Reads rows of a site's matrix back as floats, dequantised and with their columns in input order.
 */
Status model_weights_read(const ModelWeights *weights, size_t site, size_t first_row, size_t count,
                          float *values);
