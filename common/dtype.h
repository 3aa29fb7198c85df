/* The three storage types of weights and KV, and scalar conversion between them and float. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

typedef enum {
    DTYPE_F32,
    DTYPE_F16,
    DTYPE_BF16,
} DType;

static inline size_t dtype_size(DType dtype)
{
    return dtype == DTYPE_F32 ? 4 : 2;
}

/* "f32", "f16" or "bf16". */
const char *dtype_name(DType dtype);

static inline float float_from_bits(uint32_t bits)
{
    float value;

    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline uint32_t bits_of_float(float value)
{
    uint32_t bits;

    memcpy(&bits, &value, sizeof bits);
    return bits;
}

/* Element `index` of `data`, which need not be aligned. */
float dtype_load(DType dtype, const void *data, size_t index);

/* Rounds to nearest, ties to even. */
void dtype_store(DType dtype, void *data, size_t index, float value);

/* The same for `count` elements of another type. */
void dtype_convert(DType dtype, void *data, DType source_dtype, const void *source, size_t count);

bool dtype_all_finite(DType dtype, const void *data, size_t count);
