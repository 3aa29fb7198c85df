/* The interface of dots_portable.h for VNNI, in the registers of AVX-512 or of AVX2. */
#pragma once

#include "kernels/cpu/simd/vector.h"

#ifdef __AVX512VNNI__
enum {
    DOT_SUMS = 24,
    DOT_ROWS = 8,
};

static const uint8_t dot_panels[1 + DOT_ROWS] = {0, 6, 6, 6, 3, 3, 3, 3, 3};

INLINE RegisterIntegers dot_bytes(RegisterIntegers sums, RegisterBits weights, RegisterBits inputs)
{
    return (RegisterIntegers)_mm512_dpbusd_epi32((__m512i)sums, (__m512i)weights, (__m512i)inputs);
}
#else
enum {
    DOT_SUMS = 6,
    DOT_ROWS = 6,
};

static const uint8_t dot_panels[1 + DOT_ROWS] = {0, 6, 2, 1, 1, 1, 1};

INLINE RegisterIntegers dot_bytes(RegisterIntegers sums, RegisterBits weights, RegisterBits inputs)
{
    return (RegisterIntegers)_mm256_dpbusd_avx_epi32((__m256i)sums, (__m256i)weights,
                                                     (__m256i)inputs);
}
#endif

enum {
    DOTS_TAKE_SIGNED_WEIGHTS = false
};

INLINE RegisterIntegers dot_nibbles(RegisterIntegers sums, RegisterBits weights,
                                    RegisterBits inputs)
{
    return dot_bytes(sums, weights, inputs);
}

INLINE RegisterIntegers finish_nibbles(RegisterIntegers sums)
{
    return sums;
}
