/*
 * A block of integer panels times rows of rounded inputs.
 *
 * The products of one group of 32 inputs are added exactly, as integers in registers. That sum,
 * times the two scales, is one link in the output's chain of float32 multiply-adds. So the bits
 * depend neither on the tile nor on which dot-product instructions the processor has.
 */
#include "kernels/cpu/simd/simd.h"
#include "kernels/cpu/simd/slices.h"
#include "kernels/cpu/simd/tile.h"

#include DOTS_HEADER /* Set by the build. */

#ifndef TURNS_LOOP
#define TURNS_LOOP NO_UNROLL
#endif

enum {
    TURN_INPUTS = 2 * INTEGER_INPUTS, /* The inputs in one line of 4-bit codes. */
    SUM_STRIDE = BLOCK_PANELS * LANES,
};

/* Some inputs of some panels, and the rows of one tile. */
typedef struct {
    WeightFormat format;
    const char *panels;
    size_t panel_stride; /* In bytes. */
    size_t panel_count;
    Range inputs;

    RoundedRows rows;
    float *sums; /* [row, SUM_STRIDE]. The registers have no room for them. */

    Prefetcher *prefetcher;
} Slice;

/* [row, panel, register] */
typedef struct {
    RegisterIntegers at[DOT_SUMS * REGISTERS];
} Dots;

/* A tile's position, as pointers into its first row and its first panel. */
typedef struct {
    const RoundedGroup *group;
    const char *scales;
    const char *lines;
} Cursor;

/* Returns by how many 128s the weight that the instructions see exceeds its code. */
INLINE int32_t code_offset(Codes codes)
{
    return has_nibbles(codes) ? 0 : (codes == CODES_INT8) - DOTS_TAKE_SIGNED_WEIGHTS;
}

INLINE RegisterBits broadcast_word(uint32_t word)
{
    return (RegisterBits){0} + word;
}

/* The instructions see an FP4 of value v as the integer 2 * (v + FP4_OFFSET). */
#define FP4_OFFSET 6.0F
static const uint8_t fp4_integers[16] = {12, 13, 14, 15, 16, 18, 20, 24, 12, 11, 10, 9, 8, 6, 4, 0};

/* `half` picks one of a turn's two sets of inputs. */
INLINE RegisterBits load_codes(Codes codes, const char *lines, size_t half)
{
    if (has_nibbles(codes)) {
        RegisterBits nibbles = (RegisterBits)register_load(lines) >> 4 * half & 0x0F0F0F0F;

        return codes == CODES_FP4 ? register_look_up(fp4_integers, nibbles) : nibbles;
    }

    RegisterBits bytes = (RegisterBits)register_load(lines + half * INTEGER_LINE_SIZE);
    return DOTS_TAKE_SIGNED_WEIGHTS ? bytes ^ 0x80808080 : bytes;
}

INLINE void dot_half(TileShape shape, Dots *dots, const Slice *slice, const char *lines,
                     const int8_t *inputs, size_t half)
{
    size_t columns = shape.panels * REGISTERS;
    bool holds_weights = columns <= shape.rows;

    UNROLL
    for (size_t index = 0; index < shape.rows * columns; index++) {
        size_t row = holds_weights ? index / columns : index % shape.rows;
        size_t column = holds_weights ? index % columns : index / shape.rows;
        RegisterIntegers *dot = &dots->at[row * columns + column];
        RegisterBits weights = load_codes(shape.codes,
                                          lines + column / REGISTERS * slice->panel_stride +
                                              column % REGISTERS * sizeof(Register),
                                          half);
        uint32_t word;

        memcpy(&word, inputs + row * STRETCH_GROUPS * sizeof(RoundedGroup) + half * INTEGER_INPUTS,
               sizeof word);
        *dot = has_nibbles(shape.codes) ? dot_nibbles(*dot, weights, broadcast_word(word))
                                        : dot_bytes(*dot, weights, broadcast_word(word));
    }
}

/* Near its end, a panel's stream goes on with the panel that takes its place in the next tile. */
INLINE size_t stream_ahead(TileShape shape, const Slice *slice, size_t input)
{
    bool wraps = (slice->inputs.end - input) * tile_line_size(shape) <= STREAM_AHEAD;

    return STREAM_AHEAD + (wraps ? (shape.panels - 1) * slice->panel_stride : 0);
}

INLINE void dot_group(TileShape shape, Dots *dots, const Slice *slice, Cursor at, size_t ahead)
{
    const RoundedGroup *group = at.group;
    const char *lines = at.lines;
    size_t turn_size = TURN_INPUTS * tile_line_size(shape);
    size_t columns = shape.panels * REGISTERS;

    UNROLL
    for (size_t index = 0; index < shape.rows * columns; index++) {
        int32_t correction = group[index / columns * STRETCH_GROUPS].negated_sum_128;

        dots->at[index] = (RegisterIntegers){0} + correction * code_offset(shape.codes);
    }

    TURNS_LOOP
    for (size_t first = 0; first < SMALLEST_GROUP; first += TURN_INPUTS, lines += turn_size) {
        UNROLL
        for (size_t panel = 0; panel < shape.panels; panel++) {
            UNROLL
            for (size_t offset = 0; offset < turn_size; offset += CACHE_LINE) {
                prefetch_soon(lines + panel * slice->panel_stride + ahead + offset);
            }
        }
        dot_half(shape, dots, slice, lines, group->codes + first, 0);
        dot_half(shape, dots, slice, lines, group->codes + first, 1);
    }
}

INLINE Vector load_scales(DType dtype, const char *line)
{
    _Static_assert(DTYPE_COUNT == 3, "a new type of scale needs a branch here");

    if (dtype == DTYPE_BF16) {
        return vector_load_line(DTYPE_BF16, line);
    }
    return dtype == DTYPE_F16 ? vector_load_line(DTYPE_F16, line)
                              : vector_load_line(DTYPE_F32, line);
}

/* A dot and its zero point's share are both below 2^24, so float32 holds them exactly. */
INLINE void add_panel(TileShape shape, const Dots *dots, const Slice *slice, Cursor at,
                      size_t panel)
{
    const char *header = at.scales + panel * slice->panel_stride;
    const char *zeros = header + LANES * scale_size(slice->format);
    Vector scales = load_scales(slice->format.scale_dtype, header);

    UNROLL
    for (size_t index = 0; index < shape.rows * REGISTERS; index++) {
        size_t row = index % shape.rows;
        size_t part = index / shape.rows;
        const RoundedGroup *group = &at.group[row * STRETCH_GROUPS];
        float *sums = slice->sums + row * SUM_STRIDE + panel * LANES + part * REGISTER_LANES;
        RegisterIntegers dot = dots->at[(row * shape.panels + panel) * REGISTERS + part];
        Register exact = register_of_integers(has_nibbles(shape.codes) ? finish_nibbles(dot) : dot);

        if (shape.codes == CODES_FP4) {
            exact = register_multiply_add(exact, register_broadcast(0.5F),
                                          register_broadcast(group->negated_sum) * FP4_OFFSET);
        } else if (shape.codes != CODES_INT8) {
            exact = register_multiply_add(
                register_of_integers(register_load_bytes(zeros + part * REGISTER_LANES) & 0xFF),
                register_broadcast(group->negated_sum), exact);
        }
        *(Register *)sums = register_multiply_add(
            exact * scales.at[part], register_broadcast(group->scale), *(Register *)sums);
    }
}

static void fetch_for_others(Prefetcher *prefetcher)
{
    size_t size = SMALLEST_GROUP * prefetcher->pace;
    const char *wanted = prefetcher_take(prefetcher, size);

    for (size_t offset = 0; wanted != NULL && offset < size; offset += CACHE_LINE) {
        prefetch_later(wanted + offset);
    }
}

INLINE void multiply_tile(TileShape shape, const Slice *slice)
{
    WeightFormat format = slice->format;
    size_t group_inputs = (size_t)1 << format.group_shift;
    size_t input = slice->inputs.first;
    Cursor at = {rounded_group(slice->rows, input), slice->panels + scales_offset(format, input),
                 slice->panels + codes_offset(format, input)};

    while (input < slice->inputs.end) {
        Dots dots;

        if (slice->prefetcher->pace > 0) {
            fetch_for_others(slice->prefetcher);
        }
        dot_group(shape, &dots, slice, at, stream_ahead(shape, slice, input));

        /*
         * Without this barrier GCC keeps the float sums in registers, and spills the dots to make
         * room.
         */
        __asm__ volatile("" ::: "memory");

        UNROLL
        for (size_t panel = 0; panel < shape.panels; panel++) {
            add_panel(shape, &dots, slice, at, panel);
        }

        input += SMALLEST_GROUP;
        at.group = input % STRETCH_INPUTS == 0 ? rounded_group(slice->rows, input) : at.group + 1;
        at.lines += codes_size(format, SMALLEST_GROUP);
        if ((input & (group_inputs - 1)) == 0) {
            at.scales = at.lines;
            at.lines += group_header_size(format);
        }
    }
}

INLINE void multiply_panels(size_t rows, Codes codes, Slice slice)
{
    size_t widest = dot_panels[rows];

    slice.format.codes = (uint8_t)codes;
    while (slice.panel_count > 0) {
        size_t panels = slice.panel_count >= widest ? widest : 1;

        if (panels == widest) {
            multiply_tile((TileShape){DTYPE_F32, codes, rows, widest}, &slice);
        } else {
            multiply_tile((TileShape){DTYPE_F32, codes, rows, 1}, &slice);
        }
        slice.panel_count -= panels;
        slice.panels += panels * slice.panel_stride;
        slice.sums += panels * LANES;
    }
}

static void multiply_rows(size_t rows, const Slice *slice)
{
    if (slice->format.codes == CODES_INT8) {
        SPECIALISE_ROWS(multiply_panels, rows, DOT_ROWS, CODES_INT8, *slice);
    } else if (slice->format.codes == CODES_UINT8) {
        SPECIALISE_ROWS(multiply_panels, rows, DOT_ROWS, CODES_UINT8, *slice);
    } else if (slice->format.codes == CODES_FP4) {
        SPECIALISE_ROWS(multiply_panels, rows, DOT_ROWS, CODES_FP4, *slice);
    } else {
        SPECIALISE_ROWS(multiply_panels, rows, DOT_ROWS, CODES_UINT4, *slice);
    }
}

static void multiply_slice(const Product *product, size_t first, size_t depth,
                           Prefetcher *prefetcher)
{
    const Matrix *matrix = product->matrix;
    size_t width = product_width(product);
    Slice slice = {
        .format = matrix->format,
        .panels = lines_at(matrix, product->first_panel, 0),
        .panel_stride = panel_size(matrix),
        .panel_count = product->panel_count,
        .inputs = {first, smaller(first + depth, matrix->columns)},
        .sums = product->scratch,
        .prefetcher = prefetcher,
    };

    size_t tiles = divide_up(product->row_count, DOT_ROWS) *
                   divide_up(slice.panel_count, dot_panels[smaller(product->row_count, DOT_ROWS)]);
    prefetcher_spread(prefetcher, tiles * (slice.inputs.end - first));

    for (size_t done = 0, rows = 0; done < product->row_count; done += rows) {
        float *output = product->output + done * product->output_stride;

        rows = next_tile_rows(product->row_count - done, DOT_ROWS);
        slice.rows = rounded_rows_from(product->rounded, done);

        for (size_t row = 0; row < rows; row++) {
            for (size_t column = 0; column < width; column += LANES) {
                const float *earlier = output + row * product->output_stride + column;

                __builtin_prefetch(earlier, 1);
                vector_store(slice.sums + row * SUM_STRIDE + column,
                             first > 0 ? vector_load_up_to(earlier, width - column)
                                       : vector_broadcast(0));
            }
        }
        multiply_rows(rows, &slice);

        for (size_t row = 0; row < rows; row++) {
            for (size_t column = 0; column < width; column += LANES) {
                vector_store_up_to(output + row * product->output_stride + column, width - column,
                                   vector_load(slice.sums + row * SUM_STRIDE + column));
            }
        }
    }
}

void SIMD(integer_product)(const Product *product, Prefetcher *prefetcher)
{
    if (product->row_count > 0) {
        multiply_in_slices(product, DOT_ROWS, multiply_slice, prefetcher);
    }
}
