/*
 * Puts a set of tensors on the device, back to back in one allocation.
 *
 * The caller describes the set in a function, which is run twice: once to measure, once to write.
 */
#pragma once

#include "common/buffer.h"
#include "kernels/backend.h"

typedef struct Placer Placer;

/* On failure nothing stays allocated. */
Status place_all(Backend *backend, Status (*describe)(Placer *placer, void *context), void *context,
                 DeviceMemory *memory);

/* The same in host memory, for a back end with its own. The caller frees `image->data`. */
Status place_all_on_host(Backend *backend, Status (*describe)(Placer *placer, void *context),
                         void *context, DeviceMemory *image);

/* In its stored precision. These four skip a tensor that does not exist. */
Status place_matrix(Placer *placer, const Tensor *tensor, MatrixUse use, Matrix *matrix);

/* Rounded to `dtype`. It fails if that cannot hold one of the values. */
Status place_matrix_as(Placer *placer, const Tensor *tensor, DType dtype, MatrixUse use,
                       Matrix *matrix);

/* Widened to float. */
Status place_vector(Placer *placer, const Tensor *tensor, const float **vector);
Status place_vector_plus(Placer *placer, const Tensor *tensor, float offset, const float **vector);

/* As they are. `size` may be zero, which places nothing. */
Status place_bytes(Placer *placer, const void *data, size_t size, const void **placed);

/* Room that the caller writes afterwards. */
void place_room(Placer *placer, size_t size);

/* Room for floats that the device will write. */
void place_scratch(Placer *placer, size_t count, float **scratch);
