#include "worker/weights/derived.h"

#include <math.h>
#include <stdlib.h>

#include "common/parallel.h"
#include "common/sizes.h"
#include "worker/weights/placement.h"

enum {
    ROWS_AT_ONCE = 64
};

static float element(const Tensor *tensor, size_t row, size_t column)
{
    return dtype_load(tensor->dtype, tensor->data, row * tensor->columns + column);
}

/* A visitor may change `values`, and returns false to end the walk. */
typedef bool (*RowVisitor)(void *context, size_t row, float *values);

static Status read_rows(const ModelWeights *model, size_t site, const Tensor *own, size_t first,
                        size_t count, float *values)
{
    if (!tensor_exists(own)) {
        return model_weights_read(model, site, first, count, values);
    }
    for (size_t index = 0; index < count * own->columns; index++) {
        values[index] = element(own, first, index);
    }
    return success();
}

/* Walks the adapter's own weight if it exists, and else the base's. */
static Status visit_rows(const ModelWeights *model, size_t site, const Tensor *own,
                         RowVisitor visit, void *context)
{
    Shape shape =
        tensor_exists(own) ? (Shape){own->rows, own->columns} : model->table.modules[site].shape;
    float *values = calloc(ROWS_AT_ONCE * shape.columns, sizeof *values);
    Status status = values != NULL ? success() : out_of_memory("reading the base weights");

    for (size_t row = 0; row < shape.rows && !failed(status); row++) {
        if (row % ROWS_AT_ONCE == 0) {
            status =
                read_rows(model, site, own, row, smaller(ROWS_AT_ONCE, shape.rows - row), values);
        }
        if (!failed(status) && !visit(context, row, values + row % ROWS_AT_ONCE * shape.columns)) {
            break;
        }
    }
    free(values);
    return status;
}

typedef struct {
    const Tensor *own;
    bool differs;
} Comparison;

static bool compare_row(void *context, size_t row, float *values)
{
    Comparison *comparison = context;

    for (size_t column = 0; column < comparison->own->columns; column++) {
        comparison->differs |= values[column] != element(comparison->own, row, column);
    }
    return !comparison->differs;
}

/*
 * PEFT saves a whole embedding or head beside its LoRA. That copy usually equals the base's weight,
 * and is then dropped.
 */
static Status derive_weight(const ModelWeights *model, size_t site, const Tensor *own,
                            Derived *derived)
{
    /* A score head need not have as many rows as the base's, which may have none. */
    Comparison comparison = {own, .differs = own->rows != model->table.modules[site].shape.rows};

    if (!comparison.differs) {
        TRY(visit_rows(model, site, &(Tensor){0}, compare_row, &comparison));
    }
    if (comparison.differs) {
        derived->weight = *own;
    }
    return success();
}

/* LoRA's bias is a constant, so it joins the projection's own. */
static Status derive_bias(const ModelWeights *model, size_t site, const ModuleUpdate *update,
                          Derived *derived)
{
    size_t count = update->lora_b_bias.columns;
    float *sum = derived->owned_vector = calloc(count, sizeof *sum);
    if (sum == NULL) {
        return out_of_memory("a bias");
    }

    if (model->vectors[site] != NULL) {
        TRY(model->backend->download(model->backend, sum, model->vectors[site],
                                     count * sizeof *sum));
    }
    for (size_t index = 0; index < count; index++) {
        float bias = tensor_exists(&update->bias) ? element(&update->bias, 0, index) : sum[index];
        sum[index] = bias + update->scale * element(&update->lora_b_bias, 0, index);
    }
    derived->vector = (Tensor){DTYPE_F32, 1, count, sum};
    return success();
}

/* The squared length of each output's weights, with the update merged in. */
typedef struct {
    const ModuleUpdate *update;
    bool is_embedding; /* An embedding's outputs are columns, and its factors are transposed. */
    size_t width;
    float *directions; /* [rank, width]: what each rank adds to a row. */
    double *squares;
} Lengths;

static bool add_row(void *context, size_t row, float *values)
{
    const Lengths *lengths = context;
    const ModuleUpdate *update = lengths->update;

    for (size_t rank = 0; rank < update->lora_a.rows; rank++) {
        const float *direction = lengths->directions + rank * lengths->width;
        float amount =
            update->scale * (lengths->is_embedding ? element(&update->lora_a, rank, row)
                                                   : element(&update->lora_b, row, rank));

        for (size_t column = 0; column < lengths->width; column++) {
            values[column] += amount * direction[column];
        }
    }

    for (size_t column = 0; column < lengths->width; column++) {
        lengths->squares[lengths->is_embedding ? column : row] +=
            (double)values[column] * values[column];
    }
    return true;
}

static Status measure_gain(const ModelWeights *model, size_t site, Lengths *lengths,
                           Derived *derived)
{
    const ModuleUpdate *update = lengths->update;
    size_t count = update->magnitude.columns;

    for (size_t rank = 0; rank < update->lora_a.rows; rank++) {
        for (size_t column = 0; column < lengths->width; column++) {
            lengths->directions[rank * lengths->width + column] =
                lengths->is_embedding ? element(&update->lora_b, column, rank)
                                      : element(&update->lora_a, rank, column);
        }
    }
    TRY(visit_rows(model, site, &derived->weight, add_row, lengths));

    for (size_t index = 0; index < count; index++) {
        /* An output with no weights at all stays zero, whatever its gain. */
        double length = sqrt(lengths->squares[index]);
        derived->owned_gain[index] =
            length > 0 ? (float)(element(&update->magnitude, 0, index) / length) : 0;
    }
    derived->gain = (Tensor){DTYPE_F32, 1, count, derived->owned_gain};
    return success();
}

/* DoRA gives each output's weights a trained length. */
static Status derive_gain(const ModelWeights *model, size_t site, const ModuleUpdate *update,
                          Derived *derived)
{
    Lengths lengths = {update, is_embedding(&model->table.modules[site]),
                       model->table.modules[site].shape.columns};
    Status status = out_of_memory("DoRA's norms");

    lengths.directions = calloc(update->lora_a.rows * lengths.width, sizeof(float));
    lengths.squares = calloc(update->magnitude.columns, sizeof(double));
    derived->owned_gain = calloc(update->magnitude.columns, sizeof(float));

    if (lengths.directions != NULL && lengths.squares != NULL && derived->owned_gain != NULL) {
        status = measure_gain(model, site, &lengths, derived);
    }
    free(lengths.directions);
    free(lengths.squares);
    return status;
}

static Status derive(const ModelWeights *model, size_t site, const ModuleUpdate *update,
                     Derived *derived)
{
    if (is_norm(&model->table.modules[site])) {
        derived->vector = update->weight;
        return success();
    }

    derived->vector = update->bias;
    if (tensor_exists(&update->weight)) {
        TRY(derive_weight(model, site, &update->weight, derived));
    }
    if (tensor_exists(&update->lora_b_bias)) {
        TRY(derive_bias(model, site, update, derived));
    }
    return tensor_exists(&update->magnitude) ? derive_gain(model, site, update, derived)
                                             : success();
}

typedef struct {
    const ModelWeights *model;
    const AdapterData *data;
    Derived *derived;
} Derivation;

static Status derive_site(void *context, size_t site)
{
    const Derivation *derivation = context;

    return derive(derivation->model, site, &derivation->data->updates[site],
                  &derivation->derived[site]);
}

/* DoRA's norms read every base weight. Nothing else is worth starting threads for. */
static size_t count_threads(const Backend *backend, const AdapterData *data)
{
    size_t norms = 0;

    for (size_t site = 0; site < data->site_count; site++) {
        norms += tensor_exists(&data->updates[site].magnitude);
    }
    return smaller(norms, loading_threads(backend));
}

/* Each site is one thread's work from start to end, so no bit depends on their number. */
Status derive_all(const ModelWeights *model, const AdapterData *data, Derived *derived)
{
    return parallel_run(count_threads(model->backend, data), model->table.site_count, derive_site,
                        &(Derivation){model, data, derived});
}

void derived_free(Derived *derived)
{
    free(derived->owned_vector);
    free(derived->owned_gain);
    *derived = (Derived){0};
}
