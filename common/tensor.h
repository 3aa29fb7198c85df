/*
 * A row-major matrix on the host; a vector has one row.
 *
 * Its values are either in memory or behind `stream`, which delivers them a piece at a time. That
 * lets a model be packed as it is read, with no second copy of the weights.
 */
#pragma once

#include "common/status.h"
#include "common/weight_format.h"

/*
 * Consecutive rows of a tensor. Quantised rows are laid out as CodedRow. `data` may be unaligned.
 */
typedef struct {
    const void *data;
    size_t first;
    size_t count;
} TensorRows;

typedef struct {
    Status (*receive)(void *context, TensorRows rows);
    void *context;
} TensorSink;

typedef struct {
    size_t rows;
    size_t columns;
} Shape;

typedef struct Tensor Tensor;

struct Tensor {
    DType dtype; /* For a quantised tensor, the type of the model's other weights. */
    size_t rows; /* Zero means that there is no such tensor. */
    size_t columns;

    const void *data;
    Status (*stream)(const Tensor *tensor, TensorSink sink); /* Used when `data` is NULL. */
    void *source;                                            /* For `stream`. */

    WeightFormat format;
};

static inline bool tensor_exists(const Tensor *tensor)
{
    return tensor->rows > 0;
}

static inline size_t tensor_row_size(const Tensor *tensor)
{
    return is_quantized(tensor->format) ? coded_row_size(tensor->format, tensor->columns)
                                        : tensor->columns * dtype_size(tensor->dtype);
}

static inline size_t tensor_size(const Tensor *tensor)
{
    return tensor->rows * tensor_row_size(tensor);
}

/* Whether two tensors, both in memory, have the same type, shape and bits. */
static inline bool tensor_equals(const Tensor *first, const Tensor *second)
{
    return first->dtype == second->dtype && first->rows == second->rows &&
           first->columns == second->columns &&
           (first->data == second->data ||
            memcmp(first->data, second->data, tensor_size(first)) == 0);
}

/* Gives every row to `sink`, in order. */
static inline Status tensor_read(const Tensor *tensor, TensorSink sink)
{
    if (tensor->data != NULL) {
        return sink.receive(sink.context, (TensorRows){tensor->data, 0, tensor->rows});
    }
    return tensor->stream(tensor, sink);
}
