#include "worker/weights/model_weights.h"

#include <stdlib.h>

#include "worker/weights/placement.h"

typedef struct {
    const ModelData *data;
    ModelWeights *weights;
} Upload;

static Status describe(Placer *placer, void *context)
{
    const ModelData *data = ((Upload *)context)->data;
    ModelWeights *weights = ((Upload *)context)->weights;
    MatrixUse use = weights->is_quantized ? MATRIX_QUANTIZED : MATRIX_PRODUCT;

    for (size_t site = 0; site < site_count(&data->config); site++) {
        const Tensor *weight = &data->modules[site].weight;

        if (is_norm(site_kind(site))) {
            TRY(place_vector(placer, weight, &weights->vectors[site]));
        } else {
            TRY(place_matrix(placer, weight, use, &weights->matrices[site]));
        }
    }

    /* After all the matrices, so that projections of one input stay side by side. */
    for (size_t site = 0; site < site_count(&data->config); site++) {
        TRY(place_vector(placer, &data->modules[site].bias, &weights->vectors[site]));
    }
    if (data->config.tied_head) {
        weights->matrices[MODULE_HEAD] = weights->matrices[MODULE_EMBEDDING];
    }

    Tensor frequencies = {DTYPE_F32, 1, data->config.head_size / 2, data->config.rope_frequencies};
    return place_vector(placer, &frequencies, &weights->rope_frequencies);
}

Status model_weights_create(Backend *backend, const ModelData *data, bool quantize,
                            DType input_dtype, ModelWeights *weights)
{
    size_t sites = site_count(&data->config);

    *weights = (ModelWeights){
        .backend = backend,
        .config = data->config,
        .is_quantized = quantize,
        .input_dtype = input_dtype,
        .matrices = calloc(sites, sizeof *weights->matrices),
        .vectors = calloc(sites, sizeof *weights->vectors),
    };
    if (weights->matrices == NULL || weights->vectors == NULL) {
        return out_of_memory("the model");
    }
    return place_all(backend, describe, &(Upload){data, weights}, &weights->memory);
}

void model_weights_destroy(ModelWeights *weights)
{
    if (weights->memory.data != NULL) {
        weights->backend->release(weights->backend, &weights->memory);
    }
    free(weights->matrices);
    free(weights->vectors);
    *weights = (ModelWeights){0};
}
