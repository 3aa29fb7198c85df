/* Seeded random data, the same in every run. It needs no test framework. */
#pragma once

#include "common/sizes.h"
#include "common/tensor.h"

/* Zeroed memory that lasts until test_free_all, which ends every test. */
void *test_allocate(size_t count, size_t size);
void test_free_all(void);

void test_seed(uint64_t seed);
size_t random_below(size_t limit);
float random_signed(void); /* In [-1, 1). */

float *random_floats(size_t count, float scale);
Tensor random_tensor(DType dtype, size_t rows, size_t columns, float scale);

/* These two make a random quantised format, and random codes for weights of about `scale`. */
#define MXFP4 ((WeightFormat){CODES_FP4, DTYPE_BF16, SMALLEST_GROUP_SHIFT})

WeightFormat random_format(void);
Tensor random_quantized(WeightFormat format, DType dtype, size_t rows, size_t columns, float scale);

/* The numbers below `count`, shuffled. */
uint32_t *random_order(size_t count);

double tensor_at(const Tensor *tensor, size_t row, size_t column);

/* Returns a weight before its scale. `zero` is read only if the format has zero points. */
double value_of_code(WeightFormat format, uint8_t code, const uint8_t *zero);
