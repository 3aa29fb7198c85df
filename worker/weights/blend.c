#include "worker/weights/blend.h"

#include <math.h>
#include <stdlib.h>

#include "common/cancellation.h"

/*
 * The sum of the parts' updates at one site. The buffers hold floats until the blend is finished.
 */
typedef struct {
    size_t rank;
    size_t experts; /* It is 1 unless the site is a stack of experts. */
    size_t inputs;
    size_t outputs;              /* Those of all experts together. */
    DType dtype;                 /* The narrowest type that holds every part's A. */
    Buffer lora_a;               /* [rank, experts, inputs] */
    Buffer transposed_b;         /* [rank, outputs] */
    float scales[MAX_LORA_RANK]; /* For each rank: its part's weight times its part's scale. */
    Buffer bias;
    Buffer lora_b;
} Sum;

struct Blend {
    const ModelWeights *model;
    size_t site_count;
    Sum *sums;
    ModuleUpdate *updates;
    float weight; /* The weight of the part that is being added. */
};

Status blend_create(const ModelWeights *model, Blend **created)
{
    size_t count = model->table.site_count;
    Blend *blend = *created = malloc(sizeof *blend);

    if (blend != NULL) {
        *blend =
            (Blend){model, count, calloc(count, sizeof(Sum)), calloc(count, sizeof(ModuleUpdate))};
    }
    return blend != NULL && blend->sums != NULL && blend->updates != NULL
               ? success()
               : out_of_memory("a blend");
}

void blend_destroy(Blend *blend)
{
    if (blend == NULL) {
        return;
    }

    for (size_t site = 0; blend->sums != NULL && site < blend->site_count; site++) {
        buffer_free(&blend->sums[site].lora_a);
        buffer_free(&blend->sums[site].transposed_b);
        buffer_free(&blend->sums[site].bias);
        buffer_free(&blend->sums[site].lora_b);
    }
    free(blend->sums);
    free(blend->updates);
    free(blend);
}

static Status refuse(const char *what)
{
    return failure(STATUS_UNIMPLEMENTED, "%s, which cannot be blended", what);
}

static Status check_site(const Sum *sum, const Module *module, const AdapterSite *site)
{
    if (site->gain != NULL) {
        return refuse("it has DoRA ('use_dora')");
    }
    if (site->weight.data != NULL || (site->vector != NULL && is_norm(module))) {
        return refuse("it has whole weights ('modules_to_save')");
    }
    if (site->token_rows.data != NULL) {
        return refuse("it has whole rows ('trainable_token_indices')");
    }
    if (sum->rank + site->lora_b.columns > MAX_LORA_RANK) {
        return failure(STATUS_UNIMPLEMENTED,
                       "with it a module's ranks add up to %zu, and the highest rank is %d",
                       sum->rank + site->lora_b.columns, MAX_LORA_RANK);
    }
    return success();
}

/* Appends room for `count` floats. */
static Status extend_floats(Buffer *buffer, size_t count, float **added)
{
    TRY(buffer_reserve(buffer, count * sizeof(float)));
    *added = (float *)(buffer->data + buffer->size);
    buffer->size += count * sizeof(float);
    return success();
}

/* Reads a matrix in place of what `buffer` held. */
static Status read_matrix(Backend *backend, const Matrix *matrix, Buffer *buffer)
{
    float *values = NULL;

    buffer->size = 0;
    TRY(extend_floats(buffer, matrix->rows * matrix->columns, &values));
    return backend->read_matrix(backend, matrix, 0, matrix->rows, values);
}

/* A factor that the experts share is repeated for each, by taking its rows modulo their number. */
static Status add_factors(const Blend *blend, size_t index, const AdapterSite *site,
                          Buffer *scratch)
{
    const ModelWeights *model = blend->model;
    const Module *module = &model->table.modules[index];
    Sum *sum = &blend->sums[index];
    size_t experts = is_stack_of_experts(module) ? model->config.mixture.count : 1;
    size_t rank = site->lora_b.columns;
    size_t inputs = site->lora_a.columns;
    size_t outputs = experts > 1 ? module->shape.rows : site->lora_b.rows;
    float scale = blend->weight * site->scale;
    float *added = NULL;

    if (!isfinite(scale)) {
        return failure(STATUS_INVALID_ARGUMENT, "its weight times its scale is not finite");
    }

    TRY(read_matrix(model->backend, &site->lora_a, scratch));
    TRY(extend_floats(&sum->lora_a, rank * experts * inputs, &added));
    for (size_t row = 0; row < experts * rank; row++) {
        memcpy(added + (row % rank * experts + row / rank) * inputs,
               (const float *)scratch->data + row % site->lora_a.rows * inputs,
               inputs * sizeof *added);
    }

    TRY(read_matrix(model->backend, &site->lora_b, scratch));
    TRY(extend_floats(&sum->transposed_b, rank * outputs, &added));
    for (size_t row = 0; row < outputs; row++) {
        const float *values = (const float *)scratch->data + row % site->lora_b.rows * rank;

        for (size_t column = 0; column < rank; column++) {
            added[column * outputs + row] = values[column];
        }
    }

    for (size_t column = 0; column < rank; column++) {
        sum->scales[sum->rank + column] = scale;
    }
    sum->dtype =
        sum->rank == 0 || sum->dtype == site->lora_a.dtype ? site->lora_a.dtype : DTYPE_F32;
    sum->rank += rank;
    sum->experts = experts;
    sum->inputs = inputs;
    sum->outputs = outputs;
    return success();
}

/* A vector that is NULL gives zeros. */
static Status append_vector(Backend *backend, const float *vector, size_t count, Buffer *buffer)
{
    float *values = NULL;

    TRY(extend_floats(buffer, count, &values));
    memset(values, 0, count * sizeof *values);
    return vector != NULL ? backend->download(backend, values, vector, count * sizeof *values)
                          : success();
}

/* A part's bias replaces the base's, so its update is the difference between them. */
static Status add_bias(const Blend *blend, size_t index, const float *own, Buffer *scratch)
{
    const ModelWeights *model = blend->model;
    Buffer *bias = &blend->sums[index].bias;
    size_t count = model->matrices[index].rows;

    if (bias->size == 0) {
        TRY(append_vector(model->backend, model->vectors[index], count, bias));
    }
    scratch->size = 0;
    TRY(append_vector(model->backend, own, count, scratch));
    TRY(append_vector(model->backend, model->vectors[index], count, scratch));

    const float *part = (const float *)scratch->data;
    const float *base = part + count;
    for (size_t row = 0; row < count; row++) {
        ((float *)bias->data)[row] += blend->weight * (part[row] - base[row]);
    }
    return success();
}

static Status add_site(void *context, size_t index, const AdapterSite *site)
{
    const Blend *blend = context;
    Sum *sum = &blend->sums[index];
    Buffer scratch = {0};

    TRY(cancellation_check());
    TRY(check_site(sum, &blend->model->table.modules[index], site));

    Status status =
        site->lora_a.data != NULL ? add_factors(blend, index, site, &scratch) : success();
    if (!failed(status) && site->vector != NULL) {
        status = add_bias(blend, index, site->vector, &scratch);
    }
    buffer_free(&scratch);
    return status;
}

Status blend_add(Blend *blend, const AdapterContent *part, float weight)
{
    if (part->is_activated) {
        return refuse("it is an activated LoRA ('alora_invocation_tokens')");
    }
    if (part->label_count > 0) {
        return refuse("it has a score head of its own");
    }

    blend->weight = weight;
    return adapter_weights_visit(part->weights, add_site, blend);
}

/* The largest scale stays outside B, whose values then keep a size that 16 bits can hold. */
static Status finish_b(Sum *sum, ModuleUpdate *update)
{
    const float *columns = (const float *)sum->transposed_b.data;
    float *values = NULL;

    for (size_t column = 0; column < sum->rank; column++) {
        update->scale = fmaxf(update->scale, fabsf(sum->scales[column]));
    }

    TRY(extend_floats(&sum->lora_b, sum->outputs * sum->rank, &values));
    for (size_t column = 0; column < sum->rank; column++) {
        float factor = update->scale > 0 ? sum->scales[column] / update->scale : 0;

        for (size_t row = 0; row < sum->outputs; row++) {
            values[row * sum->rank + column] = factor * columns[column * sum->outputs + row];
        }
    }
    buffer_free(&sum->transposed_b);
    update->lora_b = (Tensor){DTYPE_F32, sum->outputs, sum->rank, values};
    return success();
}

/* Puts each expert's rows together, and converts A back to the parts' type, which loses nothing. */
static Status finish_a(Sum *sum, ModuleUpdate *update)
{
    size_t rows = sum->experts * sum->rank;
    size_t row_size = sum->inputs * dtype_size(sum->dtype);
    Buffer stored = {0};

    TRY(buffer_reserve(&stored, rows * row_size));
    for (size_t row = 0; row < rows; row++) {
        size_t source = row % sum->rank * sum->experts + row / sum->rank;

        dtype_convert(sum->dtype, stored.data + row * row_size, DTYPE_F32,
                      (const float *)sum->lora_a.data + source * sum->inputs, sum->inputs);
    }
    buffer_free(&sum->lora_a);
    sum->lora_a = stored;

    update->lora_a = (Tensor){sum->dtype, rows, sum->inputs, stored.data};
    return success();
}

Status blend_finish(Blend *blend, AdapterData *data)
{
    for (size_t site = 0; site < blend->site_count; site++) {
        Sum *sum = &blend->sums[site];
        ModuleUpdate *update = &blend->updates[site];

        if (sum->rank > 0) {
            TRY(finish_a(sum, update));
            TRY(finish_b(sum, update));
        }
        if (sum->bias.size > 0) {
            update->bias = (Tensor){DTYPE_F32, 1, sum->bias.size / sizeof(float), sum->bias.data};
        }
    }
    *data = (AdapterData){blend->updates, blend->site_count};
    return success();
}
