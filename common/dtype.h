/* The three storage types of weights and KV, and scalar conversion between them and float. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#ifdef __CUDACC__
#define HOST_AND_DEVICE __host__ __device__
#else
#define HOST_AND_DEVICE
#endif

typedef enum {
    DTYPE_F32,
    DTYPE_F16,
    DTYPE_BF16,
} DType;

enum {
    DTYPE_COUNT = DTYPE_BF16 + 1
};

typedef struct {
    const char *name;
    size_t size;            /* In bytes. */
    uint32_t exponent_bits; /* The mask of the exponent. Infinity and NaN have all of it set. */
    uint32_t bits_of_one;
    float largest; /* The largest finite value. */
} DTypeTraits;

/* The table is a switch, so that a GPU needs no memory for it and a missing row is a warning. */
HOST_AND_DEVICE static inline DTypeTraits dtype_traits(DType dtype)
{
    switch (dtype) {
    case DTYPE_F32:
        return (DTypeTraits){"f32", 4, 0x7F800000, 0x3F800000, 0x1.FFFFFEp127F};
    case DTYPE_F16:
        return (DTypeTraits){"f16", 2, 0x7C00, 0x3C00, 65504.0F};
    case DTYPE_BF16:
        return (DTypeTraits){"bf16", 2, 0x7F80, 0x3F80, 0x1.FEp127F};
    }
    __builtin_unreachable();
}

HOST_AND_DEVICE static inline size_t dtype_size(DType dtype)
{
    return dtype_traits(dtype).size;
}

static inline const char *dtype_name(DType dtype)
{
    return dtype_traits(dtype).name;
}

/* Finds the type whose dtype_name is `name`. Returns false if there is none. */
bool dtype_from_name(const char *name, DType *dtype);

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

/* Returns element `index` of `data`, which need not be aligned. */
float dtype_load(DType dtype, const void *data, size_t index);

/* Stores `value` as element `index`, rounded to nearest with ties to even. */
void dtype_store(DType dtype, void *data, size_t index, float value);

/* Converts `count` elements of `source` into `data`, rounding as dtype_store does. */
void dtype_convert(DType dtype, void *data, DType source_dtype, const void *source, size_t count);

bool dtype_all_finite(DType dtype, const void *data, size_t count);
