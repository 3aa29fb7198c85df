#include "common/dtype.h"

#define SIGN_BIT 0x80000000U
#define INFINITY_BITS 0x7F800000U

bool dtype_from_name(const char *name, DType *dtype)
{
    for (int index = 0; index < DTYPE_COUNT; index++) {
        if (strcmp(name, dtype_name((DType)index)) == 0) {
            *dtype = (DType)index;
            return true;
        }
    }
    return false;
}

static float float_from_half(uint16_t half)
{
    uint32_t sign = (uint32_t)(half & 0x8000) << 16;
    uint32_t magnitude = half & 0x7FFF;

    if (magnitude >= 0x7C00) {
        return float_from_bits(sign | INFINITY_BITS | magnitude << 13);
    }
    if (magnitude < 0x0400) {
        return float_from_bits(sign | bits_of_float((float)magnitude * 0x1p-24F));
    }
    return float_from_bits(sign | ((magnitude << 13) + ((127 - 15) << 23)));
}

/* Drops the low `count` bits, rounding to nearest with ties to even. */
static uint32_t shift_rounding(uint32_t bits, unsigned count)
{
    return (bits + (1U << (count - 1)) - 1 + (bits >> count & 1)) >> count;
}

static uint16_t half_from_float(float value)
{
    uint32_t sign = (bits_of_float(value) & SIGN_BIT) >> 16;
    uint32_t magnitude = bits_of_float(value) & ~SIGN_BIT;

    if (magnitude > INFINITY_BITS) {
        return (uint16_t)(sign | 0x7E00);
    }
    if (magnitude >= bits_of_float(65536.0F)) {
        return (uint16_t)(sign | 0x7C00);
    }
    if (magnitude < bits_of_float(0x1p-14F)) {
        /* Next to 0.5 a float's last place is 2^-24, the step between subnormal halves. */
        float sum = float_from_bits(magnitude) + 0.5F;
        return (uint16_t)(sign | (bits_of_float(sum) - bits_of_float(0.5F)));
    }
    return (uint16_t)(sign | shift_rounding(magnitude - ((127 - 15) << 23), 13));
}

static uint16_t bfloat_from_float(float value)
{
    uint32_t bits = bits_of_float(value);

    return (uint16_t)((bits & ~SIGN_BIT) > INFINITY_BITS ? 0x7FC0 : shift_rounding(bits, 16));
}

static uint32_t load_bits(DType dtype, const void *data, size_t index)
{
    const char *element = (const char *)data + index * dtype_size(dtype);

    if (dtype_size(dtype) == sizeof(uint32_t)) {
        uint32_t wide;
        memcpy(&wide, element, sizeof wide);
        return wide;
    }

    uint16_t narrow;
    memcpy(&narrow, element, sizeof narrow);
    return narrow;
}

float dtype_load(DType dtype, const void *data, size_t index)
{
    uint32_t bits = load_bits(dtype, data, index);

    switch (dtype) {
    case DTYPE_F32:
        return float_from_bits(bits);
    case DTYPE_F16:
        return float_from_half((uint16_t)bits);
    case DTYPE_BF16:
        return float_from_bits(bits << 16);
    }
    __builtin_unreachable();
}

void dtype_store(DType dtype, void *data, size_t index, float value)
{
    char *element = (char *)data + index * dtype_size(dtype);

    switch (dtype) {
    case DTYPE_F32:
        memcpy(element, &value, sizeof value);
        break;
    case DTYPE_F16:
        memcpy(element, &(uint16_t){half_from_float(value)}, sizeof(uint16_t));
        break;
    case DTYPE_BF16:
        memcpy(element, &(uint16_t){bfloat_from_float(value)}, sizeof(uint16_t));
        break;
    }
}

static inline void convert(DType dtype, void *data, DType source_dtype, const void *source,
                           size_t count)
{
    for (size_t index = 0; index < count; index++) {
        dtype_store(dtype, data, index, dtype_load(source_dtype, source, index));
    }
}

/* With constant types the compiler vectorises the loop, so the most common pair has its own. */
void dtype_convert(DType dtype, void *data, DType source_dtype, const void *source, size_t count)
{
    if (dtype == DTYPE_BF16 && source_dtype == DTYPE_F32) {
        convert(DTYPE_BF16, data, DTYPE_F32, source, count);
    } else {
        convert(dtype, data, source_dtype, source, count);
    }
}

bool dtype_all_finite(DType dtype, const void *data, size_t count)
{
    uint32_t exponent = dtype_traits(dtype).exponent_bits;

    /* Kept in 16 bits, twice as many elements fit in a vector register. */
    if (dtype_size(dtype) == sizeof(uint16_t)) {
        uint16_t found = 0;

        for (size_t index = 0; index < count; index++) {
            found |= (uint16_t)(~load_bits(dtype, data, index) & exponent) == 0 ? UINT16_MAX : 0;
        }
        return found == 0;
    }

    uint32_t found = 0;
    for (size_t index = 0; index < count; index++) {
        found |= (load_bits(dtype, data, index) & exponent) == exponent;
    }
    return found == 0;
}
