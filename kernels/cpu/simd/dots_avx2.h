/* The interface of dots_portable.h for AVX2, whose `maddubs` adds pairs of products in 16 bits. */
#pragma once

#include "kernels/cpu/simd/vector.h"

enum {
    DOT_SUMS = 4,
    DOT_ROWS = 4,
    DOTS_TAKE_SIGNED_WEIGHTS = false,
};

static const uint8_t dot_panels[1 + DOT_ROWS] = {0, 3, 2, 1, 1};

/* The loop is unrolled, because in a loop GCC moves each sum to another register and back. */
#define TURNS_LOOP UNROLL

/* Without this GCC puts the additions off, and runs out of registers for the products. */
INLINE RegisterIntegers computed_now(RegisterIntegers sums)
{
    __asm__("" : "+x"(sums));
    return sums;
}

INLINE RegisterIntegers add_neighbours(__m256i halves)
{
    return (RegisterIntegers)_mm256_madd_epi16(halves, _mm256_set1_epi16(1));
}

/* No pair of products overflows 16 bits: see round_inputs.c. */
INLINE RegisterIntegers dot_bytes(RegisterIntegers sums, RegisterBits weights, RegisterBits inputs)
{
    return computed_now(sums +
                        add_neighbours(_mm256_maddubs_epi16((__m256i)weights, (__m256i)inputs)));
}

/* Eight pairs of products add up to at most 24,576, so they are added in 16 bits. */
INLINE RegisterIntegers dot_nibbles(RegisterIntegers sums, RegisterBits weights,
                                    RegisterBits inputs)
{
    return computed_now((RegisterIntegers)_mm256_add_epi16(
        (__m256i)sums, _mm256_maddubs_epi16((__m256i)weights, (__m256i)inputs)));
}

INLINE RegisterIntegers finish_nibbles(RegisterIntegers sums)
{
    return add_neighbours((__m256i)sums);
}
