/*
 * Puts a set of tensors on the device, back to back in one allocation.
 *
 * The caller describes the set in a function, which is run twice: once to measure, once to give
 * each tensor its place. The tensors are then read and written, several at a time. So what a Tensor
 * points to must outlast that function, though the Tensor itself need not.
 */
#pragma once

#include "common/buffer.h"
#include "kernels/backend.h"
#include "loader/model/model_table.h"

typedef struct Placer Placer;

/* The threads that may load weights: those of a CPU back end, or all processors beside a GPU. */
size_t loading_threads(const Backend *backend);

/*
 * Runs `describe` twice, and allocates `memory` in between. It writes the tensors on up to
 * `threads` threads. On failure nothing stays allocated.
 */
Status place_all(Backend *backend, size_t threads,
                 Status (*describe)(Placer *placer, void *context), void *context,
                 DeviceMemory *memory);

/*
 * Works like place_all(), but packs into host memory for a later copy to the device. The caller
 * frees `image->data`.
 */
Status place_all_on_host(Backend *backend, size_t threads,
                         Status (*describe)(Placer *placer, void *context), void *context,
                         DeviceMemory *image);

/*
 * Places a matrix in its stored type. This function and the next three skip a tensor that does not
 * exist.
 */
void place_matrix(Placer *placer, const Tensor *tensor, MatrixUse use, Matrix *matrix);

/* Places a matrix rounded to `dtype`. place_all fails if that type cannot hold one of the values.
 */
void place_matrix_as(Placer *placer, const Tensor *tensor, DType dtype, MatrixUse use,
                     Matrix *matrix);

/* These two place a vector, or a small matrix row by row, as float32. */
void place_vector(Placer *placer, const Tensor *tensor, const float **vector);
void place_mapped_vector(Placer *placer, const Tensor *tensor, VectorMapping mapping,
                         const float **vector);

/* Places bytes unchanged. A `size` of 0 places nothing. */
Status place_bytes(Placer *placer, const void *data, size_t size, const void **placed);

/* Reserves room that the caller writes afterwards. */
void place_room(Placer *placer, size_t size);

/* Room for floats, or for ids, that the device will write. */
void place_scratch(Placer *placer, size_t count, float **scratch);
void place_scratch_ids(Placer *placer, size_t count, uint16_t **scratch);
