/* What vector.h and tile.h need of an instruction set, for AVX-512 F, BW, DQ and VL. */
#pragma once

#include <immintrin.h>
#include <stdint.h>

#include "common/weight_format.h"

enum {
    REGISTER_LANES = 16,

    TILE_SUMS = 24,
    PRODUCT_ROWS = 8,
    ATTENTION_ROWS = 12,

    SHRINK_ROWS = 4,

    /* The prefetch distance in bytes, when six panels are read at once. */
    BLOCK_STREAM_AHEAD = 2048,

    /*
     * Widening competes with the multiplications, so from this many rows on it is done beforehand.
     */
    ROWS_WORTH_WIDENING = 64,
};

/* The number of panels in a tile, indexed by its number of rows. */
static const uint8_t product_panels[1 + PRODUCT_ROWS] = {0, 6, 6, 6, 3, 3, 3, 3, 3};
static const uint8_t attention_panels[1 + ATTENTION_ROWS] = {0, 4, 4, 4, 4, 4, 4, 2, 2, 2, 2, 2, 2};

typedef float Register __attribute__((vector_size(64)));
typedef uint32_t RegisterBits __attribute__((vector_size(64)));
typedef int32_t RegisterIntegers __attribute__((vector_size(64)));

static inline Register register_broadcast(float value)
{
    return _mm512_set1_ps(value);
}

static inline Register register_multiply_add(Register first, Register second, Register addend)
{
    return _mm512_fmadd_ps(first, second, addend);
}

static inline RegisterIntegers register_load_bytes(const void *source)
{
    return (RegisterIntegers)_mm512_cvtepi8_epi32(_mm_loadu_si128(source));
}

static inline Register register_of_fp4(RegisterBits codes)
{
    return _mm512_permutexvar_ps((__m512i)codes, _mm512_loadu_ps(fp4_values));
}

static inline RegisterBits register_look_up(const uint8_t table[16], RegisterBits indices)
{
    __m512i entries = _mm512_broadcast_i32x4(_mm_loadu_si128((const void *)table));

    return (RegisterBits)_mm512_shuffle_epi8(entries, (__m512i)indices);
}

static inline Register register_load_halves(const void *source)
{
    return _mm512_cvtph_ps(_mm256_loadu_si256(source));
}

static inline void register_store_halves(void *destination, Register value)
{
    _mm256_storeu_si256(destination, _mm512_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT));
}

/* A line of bf16 is half a register here, so vector.h's shift and mask do not fit it. */
#define HAS_BFLOAT_LINES

/* The load copies the line into both halves, and one shuffle then picks each lane's two bytes. */
static inline Register register_load_bfloats(const void *line)
{
    const RegisterBits picks = {
        0x01008080, 0x05048080, 0x09088080, 0x0D0C8080, 0x01008080, 0x05048080,
        0x09088080, 0x0D0C8080, 0x03028080, 0x07068080, 0x0B0A8080, 0x0F0E8080,
        0x03028080, 0x07068080, 0x0B0A8080, 0x0F0E8080,
    };
    __m512i twice = _mm512_broadcast_i64x4(_mm256_loadu_si256(line));

    return (Register)_mm512_shuffle_epi8(twice, (__m512i)picks);
}

/* The low 16 bits of each lane of `rounded` are zero. */
static inline void register_store_bfloats(void *line, RegisterBits rounded)
{
    __m256i low = _mm256_srli_epi32(_mm512_castsi512_si256((__m512i)rounded), 16);

    _mm256_storeu_si256(line, low | _mm512_extracti64x4_epi64((__m512i)rounded, 1));
}
