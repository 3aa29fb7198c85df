/* What the suites of Linear and Experts share: random batches, and the plain loops of a product. */
#pragma once

#include "kernels/backend.h"
#include "tests/harness/random.h"

#define PICK(array) ((array)[random_below(COUNT_OF(array))])

enum {
    ADAPTERS = 3
};

/*
 * Makes segments of any length, with base rows before, between and after them. `sites` has the
 * sites of ADAPTERS adapters, each in `adapter_size` bytes, and segment i gets a copy of adapter i.
 */
Batch random_batch(Backend *backend, size_t rows, const void *sites, size_t adapter_size,
                   bool has_extras);

/* Returns the number of a row's segment, or ADAPTERS for a base row. */
size_t adapter_of(const Batch *batch, size_t row);

/* Returns a batch of one row, which has the adapter of `row`. */
Batch batch_of_row(const Batch *batch, size_t row);

/* Returns the weights that a product is to use, in the order of their inputs. `order` may be NULL.
 */
Tensor unpacked(const Tensor *coded, const uint32_t *order, DType dtype);

double dot(const Tensor *tensor, size_t row, const double *values);

double round_to(DType dtype, double value);
const double *rounded_to(DType dtype, const float *values, size_t count);

/* A row of inputs as a MATRIX_INTEGER takes it, with a scale for each 32 codes. */
typedef struct {
    int *codes;
    float *scales;
} Rounded;

Rounded round_row(const float *values, size_t count);
