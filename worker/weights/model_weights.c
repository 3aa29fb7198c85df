#include "worker/weights/model_weights.h"

#include <stdlib.h>

#include "worker/weights/placement.h"
#include "worker/weights/quantize.h"

typedef struct {
    const ModelData *data;
    ModelWeights *weights;
} Upload;

/*
 * A score head, a router and the gates of a shared expert or a delta net are too small for rounding
 * to save anything, and it would cost accuracy. A router's rounding changes which experts a token
 * takes, and a decay's compounds over the tokens.
 */
static bool may_be_rounded(const Module *module)
{
    return module->kind != MODULE_SCORE && module->kind != MODULE_ROUTER &&
           module->kind != MODULE_SHARED_EXPERT_GATE &&
           module_traits(module->kind)->product != PRODUCT_DELTA_GATES;
}

bool is_integer_matrix(const ModelData *data, size_t site, Rounding rounding)
{
    WeightFormat format = data->modules[site].weight.format;
    bool has_integers = is_quantized(format) ? format.codes != CODES_FP8 : rounding.weights;

    return rounding.activations && has_integers && may_be_rounded(&data->table.modules[site]);
}

static void place_weight(Placer *placer, const ModelData *data, size_t site, ModelWeights *weights)
{
    const Tensor *weight = &data->modules[site].weight;
    const Module *module = &data->table.modules[site];

    if (is_vector(module)) {
        place_mapped_vector(placer, weight, vector_mapping(&data->config, module),
                            &weights->vectors[site]);
        return;
    }

    Rounding rounding = weights->rounding;
    bool is_rounded = rounding.weights && may_be_rounded(module) && !is_quantized(weight->format);
    Tensor placed = is_rounded ? quantize_int8(weight) : *weight;
    MatrixUse use = is_integer_matrix(data, site, rounding) ? MATRIX_INTEGER : MATRIX_PRODUCT;

    place_matrix(placer, &placed, use, &weights->matrices[site]);
}

static Status place_order(Placer *placer, const ModuleData *module, const uint32_t **order)
{
    size_t count = module->input_order != NULL ? module->weight.columns : 0;
    const void *placed = NULL;

    TRY(place_bytes(placer, module->input_order, count * sizeof(uint32_t), &placed));
    *order = placed;
    return success();
}

static void place_ropes(Placer *placer, const ModelConfig *config, ModelWeights *weights)
{
    for (RopeIndex rope = 0; rope < ROPE_TABLE_COUNT; rope++) {
        Tensor tensor = {DTYPE_F32, 1, config->ropes[rope].size / 2,
                         config->ropes[rope].frequencies};

        place_vector(placer, &tensor, &weights->rope_frequencies[rope]);
    }
}

static Status describe(Placer *placer, void *context)
{
    const ModelData *data = ((Upload *)context)->data;
    const ModelConfig *config = &data->config;
    ModelWeights *weights = ((Upload *)context)->weights;

    for (size_t site = 0; site < data->table.site_count; site++) {
        place_weight(placer, data, site, weights);
    }

    /* Vectors go after all the matrices, so that the projections of one input stay side by side. */
    for (size_t site = 0; site < data->table.site_count; site++) {
        place_vector(placer, &data->modules[site].bias, &weights->vectors[site]);
        TRY(place_order(placer, &data->modules[site], &weights->input_orders[site]));
    }
    if (config->tied_head) {
        weights->matrices[SITE_HEAD] = weights->matrices[SITE_EMBEDDING];
    }
    place_ropes(placer, config, weights);
    return success();
}

Status model_weights_create(Backend *backend, const ModelData *data, Rounding rounding,
                            DType input_dtype, ModelWeights *weights)
{
    size_t sites = data->table.site_count;

    *weights = (ModelWeights){
        .backend = backend,
        .config = data->config,
        .rounding = rounding,
        .input_dtype = input_dtype,
        .matrices = calloc(sites, sizeof *weights->matrices),
        .vectors = calloc(sites, sizeof *weights->vectors),
        .input_orders = calloc(sites, sizeof *weights->input_orders),
    };
    if (weights->matrices == NULL || weights->vectors == NULL || weights->input_orders == NULL) {
        return out_of_memory("the model");
    }

    /* The weights outlast `data`, so they need a table of their own. */
    TRY(model_table_build(&weights->config, &weights->table));
    return place_all(backend, loading_threads(backend), describe, &(Upload){data, weights},
                     &weights->memory);
}

void model_weights_destroy(ModelWeights *weights)
{
    if (weights->memory.data != NULL) {
        weights->backend->release(weights->backend, &weights->memory);
    }
    model_table_free(&weights->table);
    free(weights->matrices);
    free(weights->vectors);
    free(weights->input_orders);
    *weights = (ModelWeights){0};
}

/* Puts the columns of `count` rows back in the order of their inputs. */
static Status undo_order(const ModelWeights *weights, size_t site, size_t count, float *values)
{
    Backend *backend = weights->backend;
    size_t width = weights->matrices[site].columns;
    uint32_t *order = calloc(width, sizeof *order);
    float *stored = calloc(width, sizeof *stored);
    Status status = out_of_memory("reading the base weights");

    if (order != NULL && stored != NULL) {
        status =
            backend->download(backend, order, weights->input_orders[site], width * sizeof *order);

        for (float *row = values; row < values + count * width && !failed(status); row += width) {
            memcpy(stored, row, width * sizeof *stored);
            for (size_t column = 0; column < width; column++) {
                row[order[column]] = stored[column];
            }
        }
    }
    free(order);
    free(stored);
    return status;
}

Status model_weights_read(const ModelWeights *weights, size_t site, size_t first_row, size_t count,
                          float *values)
{
    Backend *backend = weights->backend;

    TRY(backend->read_matrix(backend, &weights->matrices[site], first_row, count, values));
    return weights->input_orders[site] != NULL ? undo_order(weights, site, count, values)
                                               : success();
}
