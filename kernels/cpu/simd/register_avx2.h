/* What vector.h and tile.h need of an instruction set, for AVX2 with FMA and F16C. */
#pragma once

#include <immintrin.h>
#include <stdint.h>

#include "common/weight_format.h"

enum {
    REGISTER_LANES = 8,

    TILE_SUMS = 6,
    PRODUCT_ROWS = 6,
    ATTENTION_ROWS = 6,
    SHRINK_ROWS = 1,

    /* The prefetch distance in bytes for six panels. More slows Zen 3 by 10%. */
    BLOCK_STREAM_AHEAD = 320,

    ROWS_WORTH_WIDENING = 128, /* Widening has execution units of its own, so it costs little. */
};

/* The number of panels in a tile, indexed by its number of rows. */
static const uint8_t product_panels[1 + PRODUCT_ROWS] = {0, 6, 2, 1, 1, 1, 1};
static const uint8_t attention_panels[1 + ATTENTION_ROWS] = {0, 4, 2, 2, 1, 1, 1};

typedef float Register __attribute__((vector_size(32)));
typedef uint32_t RegisterBits __attribute__((vector_size(32)));
typedef int32_t RegisterIntegers __attribute__((vector_size(32)));

static inline Register register_broadcast(float value)
{
    return _mm256_set1_ps(value);
}

static inline Register register_multiply_add(Register first, Register second, Register addend)
{
    return _mm256_fmadd_ps(first, second, addend);
}

static inline RegisterIntegers register_load_bytes(const void *source)
{
    return (RegisterIntegers)_mm256_cvtepi8_epi32(_mm_loadl_epi64(source));
}

/*
 * A permutation picks one of the eight magnitudes. The code, shifted to the top, then flips the
 * sign and three more bits, which the table has flipped in advance.
 */
static inline Register register_of_fp4(RegisterBits codes)
{
    const RegisterBits indices = {0, 1, 2, 3, 4, 5, 6, 7};
    RegisterBits table = (RegisterBits)_mm256_loadu_ps(fp4_values) ^ indices << 28;

    return (Register)((RegisterBits)_mm256_permutevar8x32_ps((__m256)table, (__m256i)codes) ^
                      codes << 28);
}

static inline RegisterBits register_look_up(const uint8_t table[16], RegisterBits indices)
{
    __m256i entries = _mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)table));

    return (RegisterBits)_mm256_shuffle_epi8(entries, (__m256i)indices);
}

static inline Register register_load_halves(const void *source)
{
    return _mm256_cvtph_ps(_mm_loadu_si128(source));
}

static inline void register_store_halves(void *destination, Register value)
{
    _mm_storeu_si128(destination, _mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT));
}
