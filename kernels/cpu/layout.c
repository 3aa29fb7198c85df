#include "kernels/cpu/layout.h"

#include <string.h>

#include "kernels/cpu/quantize.h"

KvHead kv_head(const KvPool *pool, size_t layer, size_t head)
{
    size_t block_size = kv_block_size(pool);
    size_t half = pool->page_count * block_size;
    char *keys = (char *)pool->memory.data + (layer * pool->head_count + head) * 2 * half;

    return (KvHead){keys, keys + half, block_size, pool->head_size, pool->dtype};
}

size_t layout_page_size(const KvPool *pool)
{
    return pool->layer_count * pool->head_count * 2 * kv_block_size(pool);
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

    if (matrix->dtype == DTYPE_BF16) {
        write_lane(DTYPE_BF16, panel, row % LANES, source, matrix->columns);
    } else if (matrix->dtype == DTYPE_F16) {
        write_lane(DTYPE_F16, panel, row % LANES, source, matrix->columns);
    } else {
        write_lane(DTYPE_F32, panel, row % LANES, source, matrix->columns);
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

void layout_write_rows(const Matrix *matrix, TensorRows rows)
{
    size_t row_size = matrix->columns * dtype_size(matrix->dtype);

    if (rows.first == 0 && matrix->use != MATRIX_SHRINK) {
        char *end = (char *)matrix->data + layout_matrix_size(matrix);
        memset(end - panel_size(matrix), 0, panel_size(matrix));
    }

    for (size_t index = 0; index < rows.count; index++) {
        const char *source = (const char *)rows.data + index * row_size;

        if (matrix->use == MATRIX_SHRINK) {
            write_shrink_row(matrix, rows.first + index, source);
        } else if (is_quantized(matrix)) {
            quantize_row(matrix, rows.first + index, source);
        } else {
            write_product_row(matrix, rows.first + index, source);
        }
    }
}

static float read_lane(DType dtype, const char *line, size_t lane)
{
    return dtype_load(dtype, line, lane_slot(dtype, lane));
}

float layout_read(const Matrix *matrix, size_t row, size_t column)
{
    DType dtype = matrix->dtype;

    if (matrix->use == MATRIX_SHRINK) {
        const char *lines = (const char *)matrix->data + row * shrink_row_size(matrix);
        return read_lane(dtype, lines + column / LANES * line_size(dtype), column % LANES);
    }

    const char *panel = (const char *)matrix->data + row / LANES * panel_size(matrix);
    const char *line = panel + line_offset(dtype, is_quantized(matrix), column);
    if (is_quantized(matrix)) {
        return (float)(int8_t)line[row % LANES] *
               read_lane(DTYPE_BF16, panel + scales_offset(column), row % LANES);
    }
    return read_lane(dtype, line, row % LANES);
}

void layout_read_row(const Matrix *matrix, size_t row, float *values)
{
    for (size_t column = 0; column < matrix->columns; column++) {
        values[column] = layout_read(matrix, row, column);
    }
}
