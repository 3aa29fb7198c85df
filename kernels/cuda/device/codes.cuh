/* Unpacking quantised weights. Every kernel does it here, so a weight is one number on any path. */
#pragma once

#include "kernels/cuda/device/packs.cuh"

/* The 32 columns of a block that share a scale: see layout.h. */
class CodedSpan
{
  public:
    /* `column` is any column of the span, counted from the block's start. */
    DEVICE CodedSpan(WeightFormat format, const char *block, uint32_t column)
        : kind(format.codes), codes((const uint8_t *)block),
          scale(load_element((DType)format.scale_dtype, block + block_scales_offset(format),
                             column / SMALLEST_GROUP)),
          zero(has_zeros(format) ? codes[block_zeros_offset(format) + column / SMALLEST_GROUP] : 0)
    {
    }

    /* The weights of an even column and the next. */
    DEVICE float2 pair(uint32_t column) const
    {
        if (kind == CODES_UINT4) {
            uint32_t both = codes[column / 2];
            return {weight_of(both & 0xF), weight_of(both >> 4)};
        }

        uint32_t both = ((const uint16_t *)codes)[column / 2];
        return {weight_of(both & 0xFF), weight_of(both >> 8)};
    }

  private:
    uint32_t kind;
    const uint8_t *codes;
    float scale;
    int zero;

    DEVICE float weight_of(uint32_t code) const
    {
        if (kind == CODES_FP8) {
            return __uint_as_float((code & 0x80) << 24 | (code & 0x7F) << 20) * FP8_REBIAS * scale;
        }
        return (float)(kind == CODES_INT8 ? (int8_t)code : (int)code - zero) * scale;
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

    uint32_t even = column % BLOCK_COLUMNS / 2 * 2;
    float2 pair = CodedSpan(matrix.format, block_of(matrix, row, column), even).pair(even);
    return column % 2 == 0 ? pair.x : pair.y;
}
