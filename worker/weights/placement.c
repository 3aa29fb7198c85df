#include "worker/weights/placement.h"

#include <stdlib.h>

#include "common/parallel.h"
#include "common/sizes.h"
#include "common/system.h"

/* One tensor, and the place that its rows go to. */
typedef struct {
    const Placer *placer;
    Tensor tensor;
    Status (*write)(void *transfer, TensorRows rows);
    Matrix matrix;
    float *vector;
    VectorMapping mapping;
} Transfer;

struct Placer {
    Backend *backend;
    bool is_on_host;
    char *base; /* NULL while measuring. */
    size_t used;
    Transfer *transfers; /* NULL while measuring. */
    size_t transfer_count;
};

size_t loading_threads(const Backend *backend)
{
    return backend->threads > 0 ? backend->threads : system_processors();
}

static void add_transfer(Placer *placer, Transfer transfer)
{
    if (placer->transfers != NULL) {
        placer->transfers[placer->transfer_count] = transfer;
    }
    placer->transfer_count++;
}

static void *claim(Placer *placer, size_t size)
{
    void *data = placer->base != NULL ? placer->base + placer->used : NULL;

    placer->used += round_up(size, DEVICE_ALIGNMENT);
    return data;
}

static Status write_bytes(const Placer *placer, void *target, const void *data, size_t size)
{
    if (placer->is_on_host) {
        memcpy(target, data, size);
        return success();
    }
    return placer->backend->upload(placer->backend, target, data, size);
}

static Status write_rows(const Placer *placer, const Matrix *matrix, TensorRows rows)
{
    if (placer->is_on_host) {
        placer->backend->pack_matrix(matrix, rows);
        return success();
    }
    return placer->backend->write_matrix(placer->backend, matrix, rows);
}

static Status round_values(DType dtype, void *rounded, DType stored, const void *values,
                           size_t count)
{
    dtype_convert(dtype, rounded, stored, values, count);

    if (!dtype_all_finite(dtype, rounded, count) && dtype_all_finite(stored, values, count)) {
        return failure(STATUS_INVALID_ARGUMENT,
                       "a weight is too large for %s, the type that this device computes in; "
                       "--kv-dtype f32 keeps weights as they are stored",
                       dtype_name(dtype));
    }
    return success();
}

static Status write_matrix_rows(void *context, TensorRows rows)
{
    const Transfer *transfer = context;
    const Matrix *matrix = &transfer->matrix;
    size_t count = rows.count * matrix->columns;

    if (matrix->dtype == transfer->tensor.dtype) {
        return write_rows(transfer->placer, matrix, rows);
    }

    void *rounded = malloc(count * dtype_size(matrix->dtype));
    if (rounded == NULL) {
        return out_of_memory("rounding a matrix");
    }

    Status status = round_values(matrix->dtype, rounded, transfer->tensor.dtype, rows.data, count);
    if (!failed(status)) {
        rows.data = rounded;
        status = write_rows(transfer->placer, matrix, rows);
    }
    free(rounded);
    return status;
}

void place_matrix(Placer *placer, const Tensor *tensor, MatrixUse use, Matrix *matrix)
{
    place_matrix_as(placer, tensor, tensor->dtype, use, matrix);
}

void place_matrix_as(Placer *placer, const Tensor *tensor, DType dtype, MatrixUse use,
                     Matrix *matrix)
{
    if (!tensor_exists(tensor)) {
        return;
    }

    *matrix = (Matrix){NULL, dtype, use, tensor->rows, tensor->columns, tensor->format};
    matrix->data = claim(placer, placer->backend->matrix_size(matrix));
    add_transfer(placer, (Transfer){placer, *tensor, write_matrix_rows, *matrix});
}

static Status write_vector(void *context, TensorRows rows)
{
    const Transfer *transfer = context;
    VectorMapping mapping = transfer->mapping;
    size_t count = rows.count * transfer->tensor.columns;
    float *target = transfer->vector + rows.first * transfer->tensor.columns;
    float *values = calloc(count, sizeof *values);
    if (values == NULL) {
        return out_of_memory("a vector");
    }

    for (size_t index = 0; index < count; index++) {
        values[index] = dtype_load(transfer->tensor.dtype, rows.data, index) * mapping.factor;
        values[index] = mapping.offset != 0 ? values[index] + mapping.offset : values[index];
    }
    Status status = write_bytes(transfer->placer, target, values, count * sizeof *values);
    free(values);
    return status;
}

void place_vector(Placer *placer, const Tensor *tensor, const float **vector)
{
    place_mapped_vector(placer, tensor, (VectorMapping){1, 0}, vector);
}

void place_mapped_vector(Placer *placer, const Tensor *tensor, VectorMapping mapping,
                         const float **vector)
{
    if (!tensor_exists(tensor)) {
        return;
    }

    float *placed = claim(placer, tensor->rows * tensor->columns * sizeof(float));
    *vector = placed;
    add_transfer(placer, (Transfer){placer, *tensor, write_vector, .vector = placed, mapping});
}

Status place_bytes(Placer *placer, const void *data, size_t size, const void **placed)
{
    void *device = size > 0 ? claim(placer, size) : NULL;

    *placed = device;
    return device != NULL ? write_bytes(placer, device, data, size) : success();
}

void place_room(Placer *placer, size_t size)
{
    claim(placer, size);
}

void place_scratch(Placer *placer, size_t count, float **scratch)
{
    *scratch = claim(placer, count * sizeof(float));
}

void place_scratch_ids(Placer *placer, size_t count, uint16_t **scratch)
{
    *scratch = claim(placer, count * sizeof(uint16_t));
}

static Status run_transfer(void *context, size_t index)
{
    Transfer *transfer = (Transfer *)context + index;

    return tensor_read(&transfer->tensor, (TensorSink){transfer->write, transfer});
}

/* Writes the set that `measured` has measured into `base`. */
static Status fill(const Placer *measured, void *base, size_t threads,
                   Status (*describe)(Placer *placer, void *context), void *context)
{
    Placer placer = {measured->backend, measured->is_on_host, base,
                     .transfers = calloc(measured->transfer_count + 1, sizeof(Transfer))};
    if (placer.transfers == NULL) {
        return out_of_memory("the list of tensors");
    }

    Status status = describe(&placer, context);
    if (!failed(status)) {
        status = parallel_run(parallel_threads_for(placer.used, threads), placer.transfer_count,
                              run_transfer, placer.transfers);
    }
    free(placer.transfers);
    return status;
}

Status place_all(Backend *backend, size_t threads,
                 Status (*describe)(Placer *placer, void *context), void *context,
                 DeviceMemory *memory)
{
    Placer placer = {backend};

    TRY(describe(&placer, context));
    TRY(backend->allocate(backend, placer.used, memory));

    Status status = fill(&placer, memory->data, threads, describe, context);
    if (failed(status)) {
        backend->release(backend, memory);
    }
    return status;
}

Status place_all_on_host(Backend *backend, size_t threads,
                         Status (*describe)(Placer *placer, void *context), void *context,
                         DeviceMemory *image)
{
    Placer placer = {backend, .is_on_host = true};

    TRY(describe(&placer, context));
    void *base = calloc(larger(placer.used, 1), 1);
    if (base == NULL) {
        return out_of_memory("an adapter's image");
    }

    Status status = fill(&placer, base, threads, describe, context);
    if (failed(status)) {
        free(base);
        return status;
    }
    *image = (DeviceMemory){base, placer.used};
    return success();
}
