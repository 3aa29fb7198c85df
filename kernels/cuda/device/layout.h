/*
 * How the CUDA back end lays out matrices. attention/pages.h has the KV pool.
 *
 * Everything is made of lines, padded with zeros to whole packs. A pack is what one thread loads at
 * a time: 16 bytes, or twice that in f32.
 *
 *   MATRIX_PRODUCT, MATRIX_SHRINK   a line for each row
 *   MATRIX_EXPAND                   a line for each column, so that rank 1 costs one line
 *
 * A quantised line is made of blocks of 128 columns, each of which has all that it takes to unpack
 * it: its codes, then a scale for each 32 of them, then a zero point for each 32 if it has any. In
 * 4 bits that is 80 bytes. code_position gives the order of the codes.
 */
#pragma once

#include "kernels/operands.h"

enum {
    PACK = 8,
    PACK_SIZE = 16, /* The bytes of a 16-bit pack. */
    BLOCK_COLUMNS = 128,
    BLOCK_SCALES = BLOCK_COLUMNS / SMALLEST_GROUP,
};

HOST_AND_DEVICE static inline size_t padded(size_t count)
{
    return (count + PACK - 1) / PACK * PACK;
}

/*
 * Returns the bit of its block at which a column's code starts. Each word of a pack has the codes
 * that one lane gives to a tensor core, with the even columns in its low half, so that a shift and
 * a mask leave a pair. In 4 bits, the first word has columns 0, 8, 16, 24 and then 1, 9, 17, 25.
 */
HOST_AND_DEVICE static inline uint32_t code_position(WeightFormat format, uint32_t column)
{
    uint32_t bits = (uint32_t)code_bits(format);
    uint32_t eight = column / 8 * bits;

    return eight / 16 * PACK_SIZE * 8 + column % 8 * 16 + eight % 16;
}

HOST_AND_DEVICE static inline uint8_t code_at(WeightFormat format, const uint8_t *block,
                                              uint32_t column)
{
    uint32_t position = code_position(format, column);
    uint32_t byte = block[position / 8];

    return (uint8_t)(byte >> position % 8 & ((1U << code_bits(format)) - 1));
}

HOST_AND_DEVICE static inline size_t block_scales_offset(WeightFormat format)
{
    return BLOCK_COLUMNS * code_bits(format) / 8;
}

HOST_AND_DEVICE static inline size_t block_zeros_offset(WeightFormat format)
{
    return block_scales_offset(format) + BLOCK_SCALES * scale_size(format);
}

HOST_AND_DEVICE static inline size_t block_size(WeightFormat format)
{
    size_t size = block_zeros_offset(format) + (has_zeros(format) ? BLOCK_SCALES : 0);

    return (size + PACK_SIZE - 1) / PACK_SIZE * PACK_SIZE;
}

HOST_AND_DEVICE static inline size_t matrix_line_size(const Matrix *matrix)
{
    size_t length = matrix->use == MATRIX_EXPAND ? matrix->rows : matrix->columns;

    if (is_quantized(matrix->format)) {
        return (length + BLOCK_COLUMNS - 1) / BLOCK_COLUMNS * block_size(matrix->format);
    }
    return padded(length) * dtype_size(matrix->dtype);
}
