/* The arithmetic of the emulated products. */
#pragma once

#include "common/dtype.h"

namespace emulation
{

extern const float *const widened_halves; /* The value of every f16, by its bits. */

template <DType TYPE> float element(const void *data, size_t index)
{
    uint32_t bits = 0;
    size_t size = dtype_size(TYPE);

    memcpy(&bits, (const char *)data + index * size, size);
    if (TYPE == DTYPE_F16) {
        return widened_halves[bits];
    }
    return float_from_bits(TYPE == DTYPE_BF16 ? bits << 16 : bits);
}

/* Adds in float32, in eight chains. `count` is a multiple of 8. A Value is one float or several. */
template <typename Value>
__attribute__((no_sanitize("address", "undefined"), always_inline)) inline Value
dot(const Value *first, const float *second, size_t count)
{
    Value sums[8] = {};

    for (size_t start = 0; start < count; start += 8) {
#pragma GCC unroll 8
        for (size_t lane = 0; lane < 8; lane++) {
            sums[lane] += first[start + lane] * second[start + lane];
        }
    }
    return sums[0] + sums[1] + sums[2] + sums[3] + sums[4] + sums[5] + sums[6] + sums[7];
}

} // namespace emulation
