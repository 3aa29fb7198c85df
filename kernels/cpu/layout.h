/*
 * How the CPU back end lays out matrices and KV pages.
 *
 * Everything is made of lines: LANES values that load as one vector. In bf16, lanes j and j + 8
 * share a 32-bit word, so that a shift and a mask widen the whole line.
 *
 * A panel is a run of lines, one for each input, whose lanes are LANES neighbouring outputs. Each
 * output is then one chain of multiply-adds in input order, whatever the tile or the thread. That
 * is why a row's bits never depend on its batch.
 *
 *   MATRIX_PRODUCT   a panel for each LANES rows; MATRIX_EXPAND too
 *   if quantised     the same in groups of inputs: a line of scales, a line of zero points if it
 *                    has any, and lines of bytes. In 4 bits, a byte has two inputs, the first low.
 *   MATRIX_INTEGER   the same, but a lane has four neighbouring inputs side by side, for one dot
 *                    product. In 4 bits, the high halves of those bytes have the next four. Signed
 *                    codes are stored with 128 added.
 *   MATRIX_SHRINK    each row as lines along its length, so that rank 1 costs one row
 *   a layer's KV     in each page, the keys and then the values of each head in turn
 *   a page's keys    one panel: lanes are tokens, inputs are the head's dimensions
 *   a page's values  a panel for each LANES dimensions: inputs are tokens
 *   if in FP8        the same in lines of bytes, and then a line of f16 with the tokens' scales
 *
 * Lanes past the edge of a matrix are zero.
 */
#pragma once

#include "common/sizes.h"
#include "common/tensor.h"
#include "kernels/operands.h"

enum {
    LANES = 16,
    INTEGER_INPUTS = 4,
    INTEGER_LINE_SIZE = LANES * INTEGER_INPUTS,
};

_Static_assert((int)PAGE_TOKENS == (int)LANES, "a page's keys are one panel");
_Static_assert(EXPERT_WIDTH_UNIT % LANES == 0, "each expert of a stack starts a panel");

static inline size_t line_size(DType dtype)
{
    return LANES * dtype_size(dtype);
}

/* Returns the index of the element that holds `lane` in a line. */
static inline size_t lane_slot(DType dtype, size_t lane)
{
    return dtype == DTYPE_BF16 ? lane % 8 * 2 + lane / 8 : lane;
}

static inline size_t group_header_size(WeightFormat format)
{
    return LANES * (scale_size(format) + has_zeros(format));
}

/* Returns the bytes of the codes for this many inputs of a panel. */
static inline size_t codes_size(WeightFormat format, size_t inputs)
{
    return inputs * code_bits(format) / 8 * LANES;
}

/* Returns the offset of the scales for `input` in a quantised panel. */
static inline size_t scales_offset(WeightFormat format, size_t input)
{
    size_t group = input >> format.group_shift;

    return group * group_header_size(format) + codes_size(format, group << format.group_shift);
}

static inline size_t zeros_offset(WeightFormat format, size_t input)
{
    return scales_offset(format, input) + LANES * scale_size(format);
}

static inline size_t codes_offset(WeightFormat format, size_t input)
{
    return ((input >> format.group_shift) + 1) * group_header_size(format) +
           codes_size(format, input);
}

/*
 * Panels that are read together must not be whole memory pages apart. They would meet in the same
 * cache sets and cross into new pages at once, which costs a tenth of the bandwidth. A gap of 11
 * cache lines, 704 bytes, is about a sixth of a page, so a block's six panels spread evenly over
 * one.
 */
enum {
    MEMORY_PAGE = 4096,
    PANEL_GAP = 11 * 64,
};

static inline size_t panel_size(const Matrix *matrix)
{
    WeightFormat format = matrix->format;
    size_t size = is_quantized(format)
                      ? group_count(format, matrix->columns) * group_header_size(format) +
                            codes_size(format, round_up(matrix->columns, SMALLEST_GROUP))
                      : matrix->columns * line_size(matrix->dtype);

    return matrix->use != MATRIX_EXPAND && size % MEMORY_PAGE == 0 ? size + PANEL_GAP : size;
}

static inline size_t shrink_row_size(const Matrix *matrix)
{
    return divide_up(matrix->columns, LANES) * line_size(matrix->dtype);
}

/* Returns the offset of the scales in a block of FP8 keys or values. */
static inline size_t kv_scales_offset(size_t head_size)
{
    return round_up(head_size, LANES) * PAGE_TOKENS;
}

/* Returns some rows as a matrix of their own. In a matrix of panels, `first` starts a panel. */
static inline Matrix matrix_rows(Matrix matrix, size_t first, size_t count)
{
    size_t offset = matrix.use == MATRIX_SHRINK ? first * shrink_row_size(&matrix)
                                                : first / LANES * panel_size(&matrix);

    matrix.data = (char *)matrix.data + offset;
    matrix.rows = count;
    return matrix;
}

/* One head's keys and values in page 0. Those of the other pages follow, `page_size` apart. */
typedef struct {
    char *keys;
    char *values;
    size_t page_size;
    size_t head_size;
    DType dtype;
    bool is_fp8;
} KvHead;

KvHead kv_head(const KvPool *pool, const KvLayer *layer, size_t head);

size_t layout_kv_layer_size(const KvPool *pool, const KvLayer *layer);
size_t layout_kv_page_size(size_t filled);
size_t layout_matrix_size(const Matrix *matrix);
void layout_write_rows(const Matrix *matrix, TensorRows rows);
float layout_read(const Matrix *matrix, size_t row, size_t column);
void layout_read_row(const Matrix *matrix, size_t row, float *values);
