#include "kernels/cpu/layout.h"

#include <string.h>

/* Returns the bytes of one head's keys in one page. Its values take as many. */
static size_t kv_block_size(const KvPool *pool, const KvLayer *layer)
{
    return pool->is_fp8 ? kv_scales_offset(layer->head_size) + line_size(DTYPE_F16)
                        : round_up(layer->head_size, LANES) * line_size(pool->dtype);
}

KvHead kv_head(const KvPool *pool, const KvLayer *layer, size_t head)
{
    size_t size = kv_block_size(pool, layer);
    char *keys = kv_page(pool, 0) + layer->offset + head * 2 * size;

    return (KvHead){keys,        keys + size, pool->page_size, layer->head_size,
                    pool->dtype, pool->is_fp8};
}

size_t layout_kv_layer_size(const KvPool *pool, const KvLayer *layer)
{
    return layer->head_count * 2 * kv_block_size(pool, layer);
}

/*
 * Attention reads the same place in many pages. If their size were a multiple of a large power of
 * two, those places would compete for a few sets of each cache. The first gap spreads them over
 * the sets of L2, and the second over those of L1.
 */
size_t layout_kv_page_size(size_t filled)
{
    size_t size = filled % ((size_t)8 * MEMORY_PAGE) == 0 ? filled + MEMORY_PAGE : filled;

    return size % MEMORY_PAGE == 0 ? size + PANEL_GAP : size;
}

size_t layout_matrix_size(const Matrix *matrix)
{
    return matrix->use == MATRIX_SHRINK ? matrix->rows * shrink_row_size(matrix)
                                        : divide_up(matrix->rows, LANES) * panel_size(matrix);
}

/* With `dtype` a constant, each copy is one move. */
static inline void write_lane(DType dtype, char *panel, size_t lane, const char *source,
                              size_t count)
{
    size_t size = dtype_size(dtype);
    char *elements = panel + lane_slot(dtype, lane) * size;

    for (size_t column = 0; column < count; column++) {
        memcpy(elements + column * line_size(dtype), source + column * size, size);
    }
}

static void write_product_row(const Matrix *matrix, size_t row, const char *source)
{
    char *panel = (char *)matrix->data + row / LANES * panel_size(matrix);

    switch (matrix->dtype) {
    case DTYPE_F32:
        write_lane(DTYPE_F32, panel, row % LANES, source, matrix->columns);
        break;
    case DTYPE_F16:
        write_lane(DTYPE_F16, panel, row % LANES, source, matrix->columns);
        break;
    case DTYPE_BF16:
        write_lane(DTYPE_BF16, panel, row % LANES, source, matrix->columns);
        break;
    }
}

static void write_shrink_row(const Matrix *matrix, size_t row, const char *source)
{
    size_t size = shrink_row_size(matrix);
    size_t filled = matrix->columns * dtype_size(matrix->dtype);
    char *lines = (char *)matrix->data + row * size;

    memcpy(lines, source, filled);
    memset(lines + filled, 0, size - filled);

    for (size_t first = 0; matrix->dtype == DTYPE_BF16 && first < size;
         first += line_size(DTYPE_BF16)) {
        uint16_t lanes[LANES];
        uint16_t slots[LANES];

        memcpy(lanes, lines + first, sizeof lanes);
        for (size_t lane = 0; lane < LANES; lane++) {
            slots[lane_slot(DTYPE_BF16, lane)] = lanes[lane];
        }
        memcpy(lines + first, slots, sizeof slots);
    }
}

/* The place of a code, counted from the first code of its group. */
typedef struct {
    size_t byte;
    unsigned shift;
} CodePlace;

/* `column` counts from the group's first column. */
static inline CodePlace code_place(size_t side_by_side, size_t bits, size_t lane, size_t column)
{
    size_t step = column / side_by_side;
    size_t line = step * bits / 8;

    return (CodePlace){(line * LANES + lane) * side_by_side + column % side_by_side,
                       (unsigned)(step * bits % 8)};
}

static uint8_t code_bias(const Matrix *matrix)
{
    return matrix->use == MATRIX_INTEGER && matrix->format.codes == CODES_INT8 ? 128 : 0;
}

/* With `side_by_side` a constant, the code has no division. */
static inline void write_codes(size_t side_by_side, const Matrix *matrix, uint8_t *group,
                               size_t lane, const uint8_t *codes, size_t count)
{
    size_t bits = code_bits(matrix->format);
    uint8_t bias = code_bias(matrix);

    for (size_t column = 0; column < count; column++) {
        CodePlace place = code_place(side_by_side, bits, lane, column);
        uint8_t low_half = place.shift > 0 ? group[place.byte] : 0;

        group[place.byte] = (uint8_t)(low_half | (codes[column] + bias) << place.shift);
    }
}

static void write_coded_row(const Matrix *matrix, size_t row, CodedRow source)
{
    WeightFormat format = matrix->format;
    char *panel = (char *)matrix->data + row / LANES * panel_size(matrix);
    size_t lane = row % LANES;
    size_t size = scale_size(format);

    for (size_t group = 0; group < group_count(format, matrix->columns); group++) {
        size_t first = group << format.group_shift;
        size_t end = smaller((group + 1) << format.group_shift, matrix->columns);
        uint8_t *codes = (uint8_t *)panel + codes_offset(format, first);

        memcpy(panel + scales_offset(format, first) + lane_slot(format.scale_dtype, lane) * size,
               source.scales + group * size, size);
        if (has_zeros(format)) {
            panel[zeros_offset(format, first) + lane] = (char)source.zeros[group];
        }

        if (matrix->use == MATRIX_INTEGER) {
            write_codes(INTEGER_INPUTS, matrix, codes, lane, source.codes + first, end - first);
        } else {
            write_codes(1, matrix, codes, lane, source.codes + first, end - first);
        }
    }
}

void layout_write_rows(const Matrix *matrix, TensorRows rows)
{
    size_t row_size = matrix->columns * dtype_size(matrix->dtype);

    if (rows.first == 0 && matrix->use != MATRIX_SHRINK) {
        char *end = (char *)matrix->data + layout_matrix_size(matrix);
        memset(end - panel_size(matrix), 0, panel_size(matrix));
    }

    for (size_t index = 0; index < rows.count; index++) {
        size_t row = rows.first + index;

        if (is_quantized(matrix->format)) {
            write_coded_row(matrix, row,
                            coded_row(matrix->format, matrix->columns, rows.data, index));
        } else if (matrix->use == MATRIX_SHRINK) {
            write_shrink_row(matrix, row, (const char *)rows.data + index * row_size);
        } else {
            write_product_row(matrix, row, (const char *)rows.data + index * row_size);
        }
    }
}

static float read_lane(DType dtype, const char *line, size_t lane)
{
    return dtype_load(dtype, line, lane_slot(dtype, lane));
}

static float read_coded(const Matrix *matrix, const char *panel, size_t lane, size_t column)
{
    WeightFormat format = matrix->format;
    size_t first = column >> format.group_shift << format.group_shift;
    CodePlace place = code_place(matrix->use == MATRIX_INTEGER ? INTEGER_INPUTS : 1,
                                 code_bits(format), lane, column - first);
    uint8_t byte = (uint8_t)panel[codes_offset(format, first) + place.byte];
    uint8_t code =
        (uint8_t)(code_bits(format) == 4 ? byte >> place.shift & 0xF : byte - code_bias(matrix));
    uint8_t zero = has_zeros(format) ? (uint8_t)panel[zeros_offset(format, column) + lane] : 0;

    return weight_of_code(
        format, code, zero,
        read_lane(format.scale_dtype, panel + scales_offset(format, column), lane));
}

float layout_read(const Matrix *matrix, size_t row, size_t column)
{
    DType dtype = matrix->dtype;

    if (matrix->use == MATRIX_SHRINK) {
        const char *lines = (const char *)matrix->data + row * shrink_row_size(matrix);
        return read_lane(dtype, lines + column / LANES * line_size(dtype), column % LANES);
    }

    const char *panel = (const char *)matrix->data + row / LANES * panel_size(matrix);
    return is_quantized(matrix->format)
               ? read_coded(matrix, panel, row % LANES, column)
               : read_lane(dtype, panel + column * line_size(dtype), row % LANES);
}

void layout_read_row(const Matrix *matrix, size_t row, float *values)
{
    for (size_t column = 0; column < matrix->columns; column++) {
        values[column] = layout_read(matrix, row, column);
    }
}
