/* `--quantize int8`: rounds a matrix as it is read. */
#pragma once

#include "common/tensor.h"

/* Each 32 inputs of a row get a bf16 scale. `source` must be finite, and outlast the result. */
Tensor quantize_int8(const Tensor *source);
