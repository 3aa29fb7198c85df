/* A block of panels times any number of rows, in float32. */
#include "kernels/cpu/simd/simd.h"
#include "kernels/cpu/simd/slices.h"
#include "kernels/cpu/simd/tile.h"

enum {
    QUANTIZED_ROWS_WORTH_WIDENING = 3 * PRODUCT_ROWS,
    PANELS_WITH_ZEROS = 3, /* The most in a tile with zero points, which need registers too. */
    MOST_PAIRED_SUMS = 18, /* The most sums in an int8 tile that takes its steps in pairs. */
    CHUNK_STEPS = 48,      /* The steps for which the prefetcher stays within one extent. */
};

/* Some inputs of some panels, and the rows that they multiply. */
typedef struct {
    DType dtype;
    WeightFormat format;
    bool is_widened;
    const char *lines;
    size_t first_input;  /* Quantised lines start at the panel's first input, not at this one. */
    size_t panel_stride; /* In bytes. */
    size_t panel_count;
    size_t depth;

    const float *input;
    size_t input_stride;
    float *output;
    size_t output_stride;
    bool accumulate;

    Prefetcher *prefetcher;
} Slice;

INLINE Vector load_negated_zeros(const char *zeros)
{
    RETURN_EACH(
        register_of_integers(-(register_load_bytes(zeros + index * REGISTER_LANES) & 0xFF)));
}

INLINE void load_scales(DType dtype, TileShape shape, Tile *tile, const char *scales, size_t stride)
{
    UNROLL
    for (size_t panel = 0; panel < shape.panels; panel++) {
        const char *line = scales + panel * stride;

        tile->scales[panel] = vector_load_line(dtype, line);
        tile->negated_zeros[panel] = has_zeros((WeightFormat){(uint8_t)shape.codes})
                                         ? load_negated_zeros(line + line_size(dtype))
                                         : vector_broadcast(0);
    }
}

/* If the slice is quantised, `input` is a multiple of SMALLEST_GROUP. */
INLINE void tile_seek(TileShape shape, Tile *tile, const Slice *slice, size_t input)
{
    WeightFormat format = {(uint8_t)shape.codes, slice->format.scale_dtype,
                           slice->format.group_shift};
    size_t in_panel = slice->first_input + input;
    size_t offset =
        is_quantized(format) ? codes_offset(format, in_panel) : input * line_size(shape.dtype);

    UNROLL
    for (size_t panel = 0; panel < shape.panels; panel++) {
        tile->lines[panel] = slice->lines + panel * slice->panel_stride + offset;
    }
    if (is_quantized(format)) {
        SPECIALISE(load_scales, format.scale_dtype, shape, tile,
                   slice->lines + scales_offset(format, in_panel), slice->panel_stride);
    }
}

/* Near its end, a panel's stream goes on with the panel that takes its place in the next tile. */
INLINE size_t stream_ahead(TileShape shape, const Slice *slice, size_t input)
{
    bool wraps = (slice->depth - input) * tile_line_size(shape) <= STREAM_AHEAD;

    if (shape.panels == BLOCK_PANELS && shape.codes == CODES_NONE &&
        (int)BLOCK_STREAM_AHEAD < STREAM_AHEAD) {
        return BLOCK_STREAM_AHEAD;
    }
    return STREAM_AHEAD + (wraps ? (shape.panels - 1) * slice->panel_stride : 0);
}

/*
 * Each step also fetches for the prefetcher, at its pace. Pairs halve the streams' prefetches.
 *
 * Six rows of bf16 take every AVX2 register, and a spilt sum costs a third. .ci/spills.py looks for
 * one in what the compiler has made.
 */
INLINE void multiply_chunk(TileShape shape, Tile *tile, const Slice *slice, size_t first,
                           size_t steps)
{
    const float *input = slice->input + first;
    const char *wanted = prefetcher_take(slice->prefetcher, steps * slice->prefetcher->pace);
    size_t pace = wanted != NULL ? slice->prefetcher->pace : 0;
    size_t ahead = stream_ahead(shape, slice, first);
    size_t step = 0;

    wanted = wanted != NULL ? wanted : (const char *)input;
    tile_seek(shape, tile, slice, first);

    /* GCC mixes the two steps of a pair, and beside the scales it would then spill sums. */
    if (shape.codes == CODES_INT8 && shape.rows * shape.panels > MOST_PAIRED_SUMS) {
        NO_UNROLL
        for (; step < steps; step++, wanted += pace) {
            UNROLL
            for (size_t panel = 0; panel < shape.panels; panel++) {
                prefetch_soon(tile->lines[panel] + step * tile_line_size(shape) + ahead);
            }
            prefetch_later(wanted);
            tile_step(shape, tile, input, slice->input_stride, step);
        }
        return;
    }

    NO_UNROLL
    for (; step + 2 <= steps; step += 2, wanted += 2 * pace) {
        UNROLL
        for (size_t panel = 0; panel < shape.panels; panel++) {
            const char *line = tile->lines[panel] + step * tile_line_size(shape) + ahead;

            prefetch_soon(line);
            if (tile_line_size(shape) == CACHE_LINE) {
                prefetch_soon(line + CACHE_LINE);
            }
        }
        prefetch_later(wanted);
        tile_step(shape, tile, input, slice->input_stride, step);
        prefetch_later(wanted + pace);
        tile_step(shape, tile, input, slice->input_stride, step + 1);
    }
    if (step < steps) {
        tile_step(shape, tile, input, slice->input_stride, step);
    }
}

/* A widened slice is in cache already, and any instruction but a multiply-add would slow it. */
INLINE void multiply_tile(TileShape shape, bool is_widened, const Slice *slice)
{
    size_t chunk = shape.codes != CODES_NONE ? SMALLEST_GROUP : CHUNK_STEPS;
    Tile tile;

    if (slice->accumulate) {
        tile_load(shape, &tile, slice->output, slice->output_stride);
    } else {
        tile_clear(shape, &tile);
    }

    if (is_widened) {
        UNROLL
        for (size_t panel = 0; panel < shape.panels; panel++) {
            tile.lines[panel] = slice->lines + panel * WIDENED_PANEL * sizeof(float);
        }
        UNROLL_4
        for (size_t step = 0; step < slice->depth; step++) {
            tile_step(shape, &tile, slice->input, slice->input_stride, step);
        }
    } else {
        for (size_t first = 0; first < slice->depth; first += chunk) {
            multiply_chunk(shape, &tile, slice, first, smaller(chunk, slice->depth - first));
        }
    }
    tile_store(shape, &tile, slice->output, slice->output_stride);
}

INLINE void multiply_panels(size_t rows, DType dtype, Codes codes, bool is_widened, Slice slice)
{
    size_t most = codes == CODES_UINT4 || codes == CODES_UINT8 ? PANELS_WITH_ZEROS : BLOCK_PANELS;
    size_t widest = smaller(product_panels[rows], most);

    while (slice.panel_count > 0) {
        size_t panels = slice.panel_count >= widest ? widest : 1;

        if (panels == widest) {
            multiply_tile((TileShape){dtype, codes, rows, widest}, is_widened, &slice);
        } else {
            multiply_tile((TileShape){dtype, codes, rows, 1}, is_widened, &slice);
        }
        slice.panel_count -= panels;
        slice.lines += panels * slice.panel_stride;
        slice.output += panels * LANES;
    }
}

/* Calls function(dtype, codes, ...) with a quantised slice's codes as a constant. */
#define SPECIALISE_CODES(function, codes, ...)         \
    switch (codes) {                                   \
    case CODES_UINT4:                                  \
        function(DTYPE_F32, CODES_UINT4, __VA_ARGS__); \
        break;                                         \
    case CODES_UINT8:                                  \
        function(DTYPE_F32, CODES_UINT8, __VA_ARGS__); \
        break;                                         \
    case CODES_FP4:                                    \
        function(DTYPE_F32, CODES_FP4, __VA_ARGS__);   \
        break;                                         \
    case CODES_FP8:                                    \
        function(DTYPE_F32, CODES_FP8, __VA_ARGS__);   \
        break;                                         \
    default:                                           \
        function(DTYPE_F32, CODES_INT8, __VA_ARGS__);  \
        break;                                         \
    }

INLINE void multiply_stored(DType dtype, Codes codes, size_t rows, const Slice *slice)
{
    SPECIALISE_ROWS(multiply_panels, rows, PRODUCT_ROWS, dtype, codes, false, *slice);
}

/* This is never inlined, so that it does not affect the other products' register allocation. */
__attribute__((noinline)) static void multiply_coded(size_t rows, Slice slice)
{
    SPECIALISE_CODES(multiply_stored, slice.format.codes, rows, &slice);
}

static void multiply_rows(size_t rows, Slice slice)
{
    while (rows > 0) {
        size_t count = next_tile_rows(rows, PRODUCT_ROWS);

        rows -= count;

        if (slice.is_widened && count == PRODUCT_ROWS) {
            multiply_panels(PRODUCT_ROWS, DTYPE_F32, CODES_NONE, true, slice);
        } else if (is_quantized(slice.format)) {
            multiply_coded(count, slice);
        } else {
            SPECIALISE(multiply_stored, slice.dtype, CODES_NONE, count, &slice);
        }
        slice.input += count * slice.input_stride;
        slice.output += count * slice.output_stride;
    }
}

/* A matrix's last panel may be narrower than a vector, so its outputs go through full ones. */
static void multiply_narrow_panel(size_t rows, size_t width, Slice slice)
{
    float padded[PRODUCT_ROWS][LANES] = {0};
    Slice through = slice;

    through.output = padded[0];
    through.output_stride = LANES;

    for (size_t first = 0; first < rows; first += PRODUCT_ROWS) {
        size_t count = smaller(PRODUCT_ROWS, rows - first);
        float *output = slice.output + first * slice.output_stride;

        for (size_t row = 0; slice.accumulate && row < count; row++) {
            memcpy(padded[row], output + row * slice.output_stride, width * sizeof(float));
        }
        through.input = slice.input + first * slice.input_stride;
        multiply_rows(count, through);
        for (size_t row = 0; row < count; row++) {
            memcpy(output + row * slice.output_stride, padded[row], width * sizeof(float));
        }
    }
}

INLINE void widen_panel(DType dtype, Codes codes, const Slice *slice, float *floats)
{
    TileShape shape = {dtype, codes, 1, 1};
    Tile tile;

    for (size_t first = 0; first < slice->depth; first += SMALLEST_GROUP) {
        tile_seek(shape, &tile, slice, first);
        for (size_t step = 0; step < smaller(SMALLEST_GROUP, slice->depth - first); step++) {
            prefetch_soon(tile.lines[0] + step * tile_line_size(shape) + STREAM_AHEAD);
            vector_store(floats + (first + step) * LANES, tile_weights(shape, &tile, 0, step));
        }
    }
}

static Slice widened(Slice slice, float *scratch)
{
    Slice source = slice;

    for (size_t panel = 0; panel < slice.panel_count; panel++) {
        if (is_quantized(slice.format)) {
            SPECIALISE_CODES(widen_panel, slice.format.codes, &source,
                             scratch + panel * WIDENED_PANEL);
        } else {
            SPECIALISE(widen_panel, slice.dtype, CODES_NONE, &source,
                       scratch + panel * WIDENED_PANEL);
        }
        source.lines += slice.panel_stride;
    }

    slice.dtype = DTYPE_F32;
    slice.format = (WeightFormat){0};
    slice.is_widened = true;
    slice.lines = (const char *)scratch;
    slice.panel_stride = WIDENED_PANEL * sizeof(float);
    return slice;
}

static void multiply_slice(const Product *product, size_t first, size_t depth,
                           Prefetcher *prefetcher)
{
    const Matrix *matrix = product->matrix;
    size_t rows = product->row_count;
    size_t whole_panels =
        smaller(product->panel_count, matrix->rows / LANES - product->first_panel);
    Slice slice = {
        .dtype = matrix->dtype,
        .format = matrix->format,
        .lines = lines_at(matrix, product->first_panel, is_quantized(matrix->format) ? 0 : first),
        .first_input = first,
        .panel_stride = panel_size(matrix),
        .panel_count = product->panel_count,
        .depth = smaller(depth, matrix->columns - first),
        .input = product->input + first,
        .input_stride = product->input_stride,
        .output = product->output,
        .output_stride = product->output_stride,
        .accumulate = product->accumulate || first > 0,
        .prefetcher = prefetcher,
    };

    size_t tiles = divide_up(rows, PRODUCT_ROWS) *
                   divide_up(slice.panel_count, product_panels[smaller(rows, PRODUCT_ROWS)]);
    prefetcher_spread(prefetcher, tiles * slice.depth);

    if (rows >= ROWS_WORTH_WIDENING ||
        (is_quantized(slice.format) && rows >= QUANTIZED_ROWS_WORTH_WIDENING)) {
        slice = widened(slice, product->scratch);
    }
    slice.panel_count = whole_panels;
    multiply_rows(rows, slice);

    if (whole_panels < product->panel_count) {
        slice.lines += whole_panels * slice.panel_stride;
        slice.output += whole_panels * LANES;
        slice.panel_count = 1;
        multiply_narrow_panel(rows, matrix->rows % LANES, slice);
    }
}

/* One row times a whole block of its B, which is in cache and too small to repay any set-up. */
INLINE void expand_row(DType dtype, const Product *product)
{
    TileShape shape = {dtype, CODES_NONE, 1, BLOCK_PANELS / 2};
    size_t stride = product->matrix->columns * line_size(dtype);
    const char *panels = (const char *)product->matrix->data + product->first_panel * stride;

    for (size_t first = 0; first < BLOCK_PANELS; first += shape.panels) {
        Tile tile;

        UNROLL
        for (size_t panel = 0; panel < shape.panels; panel++) {
            tile.lines[panel] = panels + (first + panel) * stride;
        }

        tile_load(shape, &tile, product->output + first * LANES, 0);
        UNROLL_4
        for (size_t step = 0; step < product->matrix->columns; step++) {
            tile_step(shape, &tile, product->input, 0, step);
        }
        tile_store(shape, &tile, product->output + first * LANES, 0);
    }
}

static bool is_one_row_of_expand(const Product *product)
{
    return product->matrix->use == MATRIX_EXPAND && product->row_count == 1 &&
           product->panel_count == BLOCK_PANELS &&
           (product->first_panel + BLOCK_PANELS) * LANES <= product->matrix->rows;
}

void SIMD(product)(const Product *product, Prefetcher *prefetcher)
{
    if (is_one_row_of_expand(product)) {
        SPECIALISE(expand_row, product->matrix->dtype, product);
    } else if (product->row_count > 0) {
        multiply_in_slices(product, PRODUCT_ROWS, multiply_slice, prefetcher);
    }
}
