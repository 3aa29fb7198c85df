#include "worker/weights/placement.h"

#include <stdlib.h>

#include "common/sizes.h"

struct Placer {
    Backend *backend;
    char *base; /* NULL while measuring. */
    size_t used;
    bool is_on_host;
};

/* The destination of one tensor's rows. */
typedef struct {
    const Placer *placer;
    const Tensor *tensor;
    void *target;
    float offset; /* Is added to each value of a vector. */
} Transfer;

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
    const Matrix *matrix = transfer->target;
    size_t count = rows.count * matrix->columns;

    if (matrix->dtype == transfer->tensor->dtype) {
        return write_rows(transfer->placer, matrix, rows);
    }

    void *rounded = malloc(count * dtype_size(matrix->dtype));
    if (rounded == NULL) {
        return out_of_memory("rounding a matrix");
    }

    Status status = round_values(matrix->dtype, rounded, transfer->tensor->dtype, rows.data, count);
    if (!failed(status)) {
        rows.data = rounded;
        status = write_rows(transfer->placer, matrix, rows);
    }
    free(rounded);
    return status;
}

Status place_matrix(Placer *placer, const Tensor *tensor, MatrixUse use, Matrix *matrix)
{
    return place_matrix_as(placer, tensor, tensor->dtype, use, matrix);
}

Status place_matrix_as(Placer *placer, const Tensor *tensor, DType dtype, MatrixUse use,
                       Matrix *matrix)
{
    if (!tensor_exists(tensor)) {
        return success();
    }

    *matrix = (Matrix){NULL, dtype, use, tensor->rows, tensor->columns, tensor->format};
    matrix->data = claim(placer, placer->backend->matrix_size(matrix));
    if (matrix->data == NULL) {
        return success();
    }

    Transfer transfer = {placer, tensor, matrix};
    return tensor_read(tensor, (TensorSink){write_matrix_rows, &transfer});
}

static Status write_vector(void *context, TensorRows rows)
{
    const Transfer *transfer = context;
    size_t count = transfer->tensor->columns;
    float *values = calloc(count, sizeof *values);
    if (values == NULL) {
        return out_of_memory("a vector");
    }

    for (size_t index = 0; index < count; index++) {
        values[index] = dtype_load(transfer->tensor->dtype, rows.data, index);
        values[index] = transfer->offset != 0 ? values[index] + transfer->offset : values[index];
    }
    Status status = write_bytes(transfer->placer, transfer->target, values, count * sizeof *values);
    free(values);
    return status;
}

Status place_vector(Placer *placer, const Tensor *tensor, const float **vector)
{
    return place_vector_plus(placer, tensor, 0, vector);
}

Status place_vector_plus(Placer *placer, const Tensor *tensor, float offset, const float **vector)
{
    if (!tensor_exists(tensor)) {
        return success();
    }

    Transfer transfer = {placer, tensor, claim(placer, tensor->columns * sizeof(float)), offset};
    *vector = transfer.target;
    return *vector != NULL ? tensor_read(tensor, (TensorSink){write_vector, &transfer}) : success();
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

Status place_all(Backend *backend, Status (*describe)(Placer *placer, void *context), void *context,
                 DeviceMemory *memory)
{
    Placer placer = {.backend = backend};

    TRY(describe(&placer, context));
    TRY(backend->allocate(backend, placer.used, memory));

    placer = (Placer){.backend = backend, .base = memory->data};
    Status status = describe(&placer, context);
    if (failed(status)) {
        backend->release(backend, memory);
    }
    return status;
}

Status place_all_on_host(Backend *backend, Status (*describe)(Placer *placer, void *context),
                         void *context, DeviceMemory *image)
{
    Placer placer = {.backend = backend};

    TRY(describe(&placer, context));
    placer =
        (Placer){.backend = backend, .base = calloc(larger(placer.used, 1), 1), .is_on_host = true};
    if (placer.base == NULL) {
        return out_of_memory("an adapter's image");
    }

    Status status = describe(&placer, context);
    if (failed(status)) {
        free(placer.base);
        return status;
    }
    *image = (DeviceMemory){placer.base, placer.used};
    return success();
}
