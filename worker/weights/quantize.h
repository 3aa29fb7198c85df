/* `--quantize int8`: rounds a matrix as it is read. */
#pragma once

#include "common/tensor.h"

/*
 * Returns a tensor that streams `source` as int8, with a bf16 scale for each 32 inputs of a row.
 * `source` must be finite, and outlast the result.
 */
Tensor quantize_int8(const Tensor *source);
