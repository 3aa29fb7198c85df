/*
 * A warp's matrix product on tensor cores: sums[16, 8] += left[16, k] * right[k, 8].
 *
 * The matrices are spread over the lanes. With g = this_quad() and t = place_in_quad(), a lane has:
 *
 *   sums           (g, 2t)   (g, 2t + 1)   (g + 8, 2t)   (g + 8, 2t + 1)
 *   left, TF32     (g, t)    (g + 8, t)    (g, t + 4)    (g + 8, t + 4)      k = 8
 *   right, TF32    (t, g)    (t + 4, g)
 *   left, 16-bit   (g, 2t)   (g + 8, 2t)   (g, 2t + 8)   (g + 8, 2t + 8)     k = 16; each word also
 *   right, 16-bit  (2t, g)   (2t + 8, g)                                     has the next k
 *
 * Any order of k, or of the columns, will do if all operands agree on it. The kernels pick orders
 * in which a lane's share is a pack in memory, so they need no trip through shared memory.
 */
#pragma once

#include "kernels/cuda/device/packs.cuh"

constexpr uint32_t QUAD = 4;
constexpr uint32_t QUADS = WARP / QUAD;

DEVICE uint32_t this_quad()
{
    return this_lane() / QUAD;
}

DEVICE uint32_t place_in_quad()
{
    return this_lane() % QUAD;
}

#ifdef __CUDACC__

#define MMA(shape_and_types)                                               \
    asm("mma.sync.aligned." shape_and_types                                \
        " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])       \
        : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right[0]), "r"(right[1]))

/* DTYPE_F32 stands for TF32. The whole warp must call it. */
template <DType TYPE>
DEVICE void multiply_tiles(float (&sums)[4], const uint32_t (&left)[4], const uint32_t (&right)[2])
{
    if constexpr (TYPE == DTYPE_BF16) {
        MMA("m16n8k16.row.col.f32.bf16.bf16.f32");
    } else if constexpr (TYPE == DTYPE_F16) {
        MMA("m16n8k16.row.col.f32.f16.f16.f32");
    } else {
        static_assert(TYPE == DTYPE_F32);
        MMA("m16n8k8.row.col.f32.tf32.tf32.f32");
    }
}

#endif

/* Floats as sums of two TF32 values, which keep 22 of their 24 bits. */
template <uint32_t COUNT> struct Split {
    uint32_t high[COUNT];
    uint32_t low[COUNT];
};

template <uint32_t COUNT> DEVICE Split<COUNT> split(const float (&values)[COUNT])
{
    constexpr uint32_t TF32_BITS = 0xFFFFE000;
    Split<COUNT> parts;

    UNROLL
    for (uint32_t index = 0; index < COUNT; index++) {
        parts.high[index] = __float_as_uint(values[index]) & TF32_BITS;
        parts.low[index] =
            __float_as_uint(values[index] - __uint_as_float(parts.high[index])) & TF32_BITS;
    }
    return parts;
}

/* This is nearly as exact as float32. Weights that were stored in 16 bits have no low part. */
template <DType WEIGHTS>
DEVICE void multiply_exactly(float (&sums)[4], const Split<4> &left, float first, float second)
{
    Split<2> right = split<2>({first, second});

    if constexpr (WEIGHTS == DTYPE_F32) {
        multiply_tiles<DTYPE_F32>(sums, left.high, right.low);
    }
    multiply_tiles<DTYPE_F32>(sums, left.low, right.high);
    multiply_tiles<DTYPE_F32>(sums, left.high, right.high);
}
