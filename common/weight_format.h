/*
 * Quantised weights. Each is a small code, and a group of neighbouring inputs of one row shares a
 * scale and perhaps a zero point:
 *
 *   weight = (code - zero) * scale, rounded once to float32
 *
 * Every kind of checkpoint is brought into one of these formats without loss.
 */
#pragma once

#include "common/dtype.h"

typedef enum {
    CODES_NONE, /* The weights are not quantised. */
    CODES_INT8,
    CODES_UINT8, /* The two unsigned kinds have zero points. */
    CODES_UINT4,
    CODES_FP8, /* e4m3 */
    CODES_FP4, /* e2m1. MXFP4 is this with bf16 scales, which hold its powers of two exactly. */
} Codes;

enum {
    SMALLEST_GROUP_SHIFT = 5,
    SMALLEST_GROUP = 1 << SMALLEST_GROUP_SHIFT,
    WHOLE_ROW_SHIFT = 24, /* This shift gives one group for a whole row, as no row is longer. */
};

/* A zeroed format is not quantised. The fields are bytes because an adapter has thousands. */
typedef struct {
    uint8_t codes;
    uint8_t scale_dtype;
    uint8_t group_shift; /* A group has 2^group_shift inputs. */
} WeightFormat;

HOST_AND_DEVICE static inline bool is_quantized(WeightFormat format)
{
    return format.codes != CODES_NONE;
}

HOST_AND_DEVICE static inline bool has_zeros(WeightFormat format)
{
    return format.codes == CODES_UINT8 || format.codes == CODES_UINT4;
}

HOST_AND_DEVICE static inline size_t code_bits(WeightFormat format)
{
    return format.codes == CODES_UINT4 || format.codes == CODES_FP4 ? 4 : 8;
}

HOST_AND_DEVICE static inline size_t scale_size(WeightFormat format)
{
    return dtype_size((DType)format.scale_dtype);
}

static inline size_t group_count(WeightFormat format, size_t columns)
{
    return ((columns - 1) >> format.group_shift) + 1;
}

static inline bool formats_equal(WeightFormat first, WeightFormat second)
{
    return first.codes == second.codes && first.scale_dtype == second.scale_dtype &&
           first.group_shift == second.group_shift;
}

/* On the host, a row is a byte for each code, then its scales, then a byte for each zero point. */
typedef struct {
    uint8_t *codes;
    char *scales;
    uint8_t *zeros;
} CodedRow;

static inline size_t coded_row_size(WeightFormat format, size_t columns)
{
    return columns + group_count(format, columns) * (scale_size(format) + has_zeros(format));
}

static inline CodedRow coded_row(WeightFormat format, size_t columns, const void *rows,
                                 size_t index)
{
    uint8_t *codes = (uint8_t *)rows + index * coded_row_size(format, columns);
    uint8_t *scales = codes + columns;
    CodedRow row = {codes, (char *)scales,
                    scales + group_count(format, columns) * scale_size(format)};

    return row;
}

/*
 * An FP8 is decoded by copying its exponent into the low bits of a float's exponent, and its
 * mantissa into the high bits of the float's. This factor then corrects the bias, also for
 * subnormals.
 */
#define FP8_REBIAS 0x1p120F
#define FP4_REBIAS 0x1p126F /* The same for an FP4. */

static const float fp4_values[16] = {0,     0.5F,  1,  1.5F,  2,  3,  4,  6,
                                     -0.0F, -0.5F, -1, -1.5F, -2, -3, -4, -6};

static inline float weight_of_code(WeightFormat format, uint8_t code, uint8_t zero, float scale)
{
    if (format.codes == CODES_FP8) {
        return float_from_bits((code & 0x80U) << 24 | (code & 0x7FU) << 20) * FP8_REBIAS * scale;
    }
    if (format.codes == CODES_FP4) {
        return fp4_values[code] * scale;
    }
    return (float)(format.codes == CODES_INT8 ? (int8_t)code : code - zero) * scale;
}
