/* The interface of dots_portable.h for NEON, with `sdot` or without. */
#pragma once

#include "kernels/cpu/simd/vector.h"

enum {
    DOT_SUMS = 5,
    DOT_ROWS = 5,
    DOTS_TAKE_SIGNED_WEIGHTS = true,
};

static const uint8_t dot_panels[1 + DOT_ROWS] = {0, 3, 2, 1, 1, 1};

INLINE RegisterIntegers dot_bytes(RegisterIntegers sums, RegisterBits weights, RegisterBits inputs)
{
#ifdef __ARM_FEATURE_DOTPROD
    return vdotq_s32(sums, (int8x16_t)weights, (int8x16_t)inputs);
#else
    int16x8_t low = vmull_s8(vget_low_s8((int8x16_t)weights), vget_low_s8((int8x16_t)inputs));
    int16x8_t high = vmull_high_s8((int8x16_t)weights, (int8x16_t)inputs);

    /* A pair of products is at most 16,384. */
    return vpadalq_s16(sums, vpaddq_s16(low, high));
#endif
}

INLINE RegisterIntegers dot_nibbles(RegisterIntegers sums, RegisterBits weights,
                                    RegisterBits inputs)
{
    return dot_bytes(sums, weights, inputs);
}

INLINE RegisterIntegers finish_nibbles(RegisterIntegers sums)
{
    return sums;
}
