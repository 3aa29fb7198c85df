/*
 * Unpacking quantised weights. CodedSpan follows the formula of weight_format.h in float32, and
 * NarrowSpan gives exactly those weights, rounded to 16 bits, with a fraction of the instructions.
 */
#pragma once

#include "kernels/cuda/device/packs.cuh"

/* The 32 columns of a block that share a scale: see layout.h. */
class CodedSpan
{
  public:
    DEVICE CodedSpan(WeightFormat of_block, const char *block, uint32_t span)
        : format(of_block), codes((const uint8_t *)block),
          scale(load_element((DType)format.scale_dtype, block + block_scales_offset(format), span)),
          zero(has_zeros(format) ? codes[block_zeros_offset(format) + span] : 0)
    {
    }

    /* `column` is counted from the block's start. */
    DEVICE float weight_at(uint32_t column) const
    {
        uint32_t code = code_at(format, codes, column);

        if (format.codes == CODES_FP8) {
            return __uint_as_float((code & 0x80) << 24 | (code & 0x7F) << 20) * FP8_REBIAS * scale;
        }
        if (format.codes == CODES_FP4) {
            return __uint_as_float((code & 8) << 28 | (code & 7) << 22) * FP4_REBIAS * scale;
        }
        return (float)(format.codes == CODES_INT8 ? (int8_t)code : (int)code - zero) * scale;
    }

  private:
    WeightFormat format;
    const uint8_t *codes;
    float scale;
    int zero;
};

/*
 * Unpacks a span two weights at a time. A code less its zero point is exact in either 16-bit type,
 * and so is its float32 product with a 16-bit scale. So if the scales have the type TYPE, which
 * HAS_NARROW_SCALES says, one 16-bit product rounds as the formula does.
 */
template <DType TYPE, Codes CODES, bool HAS_NARROW_SCALES> class NarrowSpan
{
  public:
    static constexpr uint32_t BITS = CODES == CODES_UINT4 || CODES == CODES_FP4 ? 4 : 8;

    DEVICE NarrowSpan(WeightFormat format, const char *block, uint32_t span)
    {
        const char *scales = block + BLOCK_COLUMNS * BITS / 8;
        bool has_floats = !HAS_NARROW_SCALES && format.scale_dtype == DTYPE_F32;
        uint32_t zeros = BLOCK_SCALES * (has_floats ? sizeof(float) : sizeof(uint16_t));

        if constexpr (HAS_NARROW_SCALES) {
            scale = twice(((const uint16_t *)scales)[span]);
        } else {
            /* Both types share one load, because a branch would keep spans from overlapping. */
            uint32_t word = ((const uint32_t *)scales)[has_floats ? span : span / 2];
            float widened = widen(IS_BF16 ? DTYPE_F16 : DTYPE_BF16, word >> span % 2 * 16);

            scale = has_floats ? word : __float_as_uint(widened);
        }
        if constexpr (CODES == CODES_UINT4 || CODES == CODES_UINT8) {
            zero = twice((uint8_t)scales[zeros + span]);
        }
    }

    /* Each half of `codes` starts with a code. Their other bits are ignored. */
    DEVICE uint32_t weights_of(uint32_t codes) const
    {
        uint32_t pair = CODES == CODES_FP8               ? from_fp8(codes)
                        : CODES == CODES_FP4             ? from_fp4(codes)
                        : CODES == CODES_INT8 && IS_BF16 ? biased(codes)
                                                         : subtract(biased(codes), biased(zero));

        if constexpr (HAS_NARROW_SCALES) {
            return multiply(pair, scale);
        } else {
            return narrow_pair(TYPE, widen(TYPE, pair & 0xFFFF) * __uint_as_float(scale),
                               widen(TYPE, pair >> 16) * __uint_as_float(scale));
        }
    }

  private:
    static constexpr bool IS_BF16 = TYPE == DTYPE_BF16;

    /* These are 128 and 1,024: the numbers whose last bit is worth 1. */
    static constexpr uint32_t INTEGER_BASE = IS_BF16 ? 0x4300 : 0x6400;
    static constexpr uint32_t MINUS_ONE = IS_BF16 ? 0xBF80 : 0xBC00;
    static constexpr uint32_t MINUS_ZERO = 0x8000;

    /* These are 2^120 and 2^8. They do for a 16-bit type what FP8_REBIAS does for float32. */
    static constexpr uint32_t FP8_FACTOR = IS_BF16 ? 0x7B80 : 0x5C00;
    static constexpr uint32_t FP4_FACTOR = IS_BF16 ? 0x7E80 : 0x7400; /* 2^126 and 2^14. */

    uint32_t scale; /* It is a pair in TYPE, or else a float32. */
    uint32_t zero = 0;

    static DEVICE uint32_t twice(uint32_t bits)
    {
        return bits * 0x10001;
    }

    static DEVICE uint32_t subtract(uint32_t first, uint32_t second)
    {
        return multiply_add_pairs<TYPE>(second, twice(MINUS_ONE), first);
    }

    static DEVICE uint32_t multiply(uint32_t first, uint32_t second)
    {
        return multiply_add_pairs<TYPE>(first, second, twice(MINUS_ZERO));
    }

    /* Returns integer codes plus a constant, which is zero for CODES_INT8 in bf16. */
    static DEVICE uint32_t biased(uint32_t codes)
    {
        constexpr uint32_t SIGN = CODES == CODES_INT8 ? 0x80 : 0;

        if constexpr (BITS == 4 || !IS_BF16) {
            return mask_and_flip(codes, twice((1 << BITS) - 1), twice(INTEGER_BASE ^ SIGN));
        } else {
            /* A bf16 has room for seven bits. The eighth chooses between taking 128 and 256 off. */
            return subtract(mask_and_flip(codes, twice(0x7F), twice(INTEGER_BASE)),
                            mask_and_flip(codes, twice(0x80), twice(INTEGER_BASE ^ 0x80 ^ SIGN)));
        }
    }

    static DEVICE uint32_t from_fp8(uint32_t codes)
    {
        uint32_t magnitudes = (codes & twice(0x7F)) << (IS_BF16 ? 4 : 7);

        return multiply(mask_and_flip(codes << 8, twice(0x8000), magnitudes), twice(FP8_FACTOR));
    }

    /* In bf16 one product makes two copies of a code: one for its sign, and one for the rest. */
    static DEVICE uint32_t from_fp4(uint32_t codes)
    {
        uint32_t fields = IS_BF16
                              ? (codes & twice(0xF)) * (1 << 12 | 1 << 6) & twice(0x81C0)
                              : mask_and_flip(codes << 12, twice(0x8000), (codes & twice(7)) << 9);

        return multiply(fields, twice(FP4_FACTOR));
    }
};

DEVICE const char *block_of(const Matrix &matrix, size_t row, uint32_t column)
{
    return (const char *)matrix.data + row * matrix_line_size(&matrix) +
           column / BLOCK_COLUMNS * block_size(matrix.format);
}

/* Loads one weight of a matrix that has a line for each row, whether quantised or not. */
DEVICE float load_weight(const Matrix &matrix, size_t row, uint32_t column)
{
    if (!is_quantized(matrix.format)) {
        return load_element(matrix.dtype, matrix.data, row * padded(matrix.columns) + column);
    }

    uint32_t in_block = column % BLOCK_COLUMNS;
    return CodedSpan(matrix.format, block_of(matrix, row, column), in_block / SMALLEST_GROUP)
        .weight_at(in_block);
}
