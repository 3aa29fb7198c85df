#include "kernels/cuda/lines.h"

#include "common/sizes.h"

static inline void place_codes(WeightFormat format, const uint8_t *codes, uint8_t *span)
{
    uint8_t placed[SMALLEST_GROUP] = {0};

#pragma GCC unroll 32
    for (uint32_t column = 0; column < SMALLEST_GROUP; column++) {
        uint32_t position = code_position(format, column);

        placed[position / 8] |= (uint8_t)(codes[column] << position % 8);
    }
    memcpy(span, placed, SMALLEST_GROUP * code_bits(format) / 8);
}

/* The columns from `first` on that share a scale. Those past the row's end get a weight of zero. */
static void write_span(const Matrix *matrix, CodedRow row, size_t first, char *line)
{
    WeightFormat format = matrix->format;
    uint8_t *block = (uint8_t *)line + first / BLOCK_COLUMNS * block_size(format);
    size_t span = first % BLOCK_COLUMNS / SMALLEST_GROUP;
    size_t group = first >> format.group_shift;
    size_t size = scale_size(format);
    uint8_t zero = has_zeros(format) ? row.zeros[group] : 0;
    uint8_t codes[SMALLEST_GROUP];

    memcpy(block + block_scales_offset(format) + span * size, row.scales + group * size, size);
    if (has_zeros(format)) {
        block[block_zeros_offset(format) + span] = zero;
    }

    memset(codes, zero, sizeof codes);
    memcpy(codes, row.codes + first, smaller(SMALLEST_GROUP, matrix->columns - first));

    /* Unrolled, the positions are constants for each width of code. */
    if (code_bits(format) == 4) {
        place_codes((WeightFormat){CODES_UINT4}, codes, block + span * SMALLEST_GROUP / 2);
    } else {
        place_codes((WeightFormat){CODES_UINT8}, codes, block + span * SMALLEST_GROUP);
    }
}

void lines_write_rows(const Matrix *matrix, TensorRows rows, char *lines)
{
    size_t row_size = matrix->columns * dtype_size(matrix->dtype);

    for (size_t row = 0; row < rows.count; row++, lines += matrix_line_size(matrix)) {
        if (!is_quantized(matrix->format)) {
            memcpy(lines, (const char *)rows.data + row * row_size, row_size);
            continue;
        }
        for (size_t first = 0; first < matrix->columns; first += SMALLEST_GROUP) {
            write_span(matrix, coded_row(matrix->format, matrix->columns, rows.data, row), first,
                       lines);
        }
    }
}

static float read_coded(WeightFormat format, const char *line, size_t column)
{
    const uint8_t *block = (const uint8_t *)line + column / BLOCK_COLUMNS * block_size(format);
    size_t span = column % BLOCK_COLUMNS / SMALLEST_GROUP;

    return weight_of_code(
        format, code_at(format, block, column % BLOCK_COLUMNS),
        has_zeros(format) ? block[block_zeros_offset(format) + span] : 0,
        dtype_load(format.scale_dtype, block + block_scales_offset(format), span));
}

void lines_read_row(const Matrix *matrix, const char *line, float *values)
{
    if (!is_quantized(matrix->format)) {
        dtype_convert(DTYPE_F32, values, matrix->dtype, line, matrix->columns);
        return;
    }
    for (size_t column = 0; column < matrix->columns; column++) {
        values[column] = read_coded(matrix->format, line, column);
    }
}

/*
 * Lines are often a power of two apart, and so compete for one set of the cache. Hence it finishes
 * a stretch of one line before it begins the next. A constant `size` turns each copy into one move.
 */
static inline void transpose(const char *source, size_t rows, size_t columns, size_t size,
                             char *lines, size_t stride)
{
    const size_t stretch = 128;

    for (size_t first = 0; first < rows; first += stretch) {
        size_t end = smaller(first + stretch, rows);

        for (size_t column = 0; column < columns; column++) {
            for (size_t row = first; row < end; row++) {
                memcpy(lines + column * stride + row * size,
                       source + (row * columns + column) * size, size);
            }
        }
    }
}

void lines_write_columns(const Matrix *matrix, TensorRows rows, char *lines, size_t stride)
{
    size_t size = dtype_size(matrix->dtype);

    /* With a constant size, the copy of an element is one move. */
    if (size == sizeof(float)) {
        transpose(rows.data, rows.count, matrix->columns, sizeof(float), lines, stride);
    } else if (size == sizeof(uint16_t)) {
        transpose(rows.data, rows.count, matrix->columns, sizeof(uint16_t), lines, stride);
    } else {
        transpose(rows.data, rows.count, matrix->columns, size, lines, stride);
    }
}
