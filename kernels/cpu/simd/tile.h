/*
 * A tile is some rows of floats times some panels, summed in registers. Projections, LoRA's expand
 * and both halves of attention are loops around `tile_step`. Each sum is one chain of multiply-adds
 * in input order, so its bits do not depend on the tile's shape.
 */
#pragma once

#include "kernels/cpu/routines.h"
#include "kernels/cpu/simd/vector.h"

/* The fields must be compile-time constants, with rows * panels <= TILE_SUMS. */
typedef struct {
    DType dtype;
    Codes codes;
    size_t rows;
    size_t panels;
    bool is_fp8_kv; /* The lines are FP8 keys or values, whose scales the caller applies. */
} TileShape;

typedef struct {
    Vector sums[TILE_SUMS];      /* [row, panel] */
    Vector scales[BLOCK_PANELS]; /* These two belong to the current group of a quantised matrix. */
    Vector negated_zeros[BLOCK_PANELS];
    const char *lines[BLOCK_PANELS];
} Tile;

INLINE void tile_clear(TileShape shape, Tile *tile)
{
    UNROLL
    for (size_t sum = 0; sum < shape.rows * shape.panels; sum++) {
        tile->sums[sum] = vector_broadcast(0);
    }
}

INLINE void tile_load(TileShape shape, Tile *tile, const float *sums, size_t stride)
{
    UNROLL
    for (size_t sum = 0; sum < shape.rows * shape.panels; sum++) {
        tile->sums[sum] =
            vector_load(sums + sum / shape.panels * stride + sum % shape.panels * LANES);
    }
}

INLINE void tile_store(TileShape shape, const Tile *tile, float *sums, size_t stride)
{
    UNROLL
    for (size_t sum = 0; sum < shape.rows * shape.panels; sum++) {
        vector_store(sums + sum / shape.panels * stride + sum % shape.panels * LANES,
                     tile->sums[sum]);
    }
}

INLINE bool has_nibbles(Codes codes)
{
    return code_bits((WeightFormat){(uint8_t)codes}) == 4;
}

/* Returns the bytes that one input takes in a panel. */
INLINE size_t tile_line_size(TileShape shape)
{
    if (shape.codes == CODES_NONE && !shape.is_fp8_kv) {
        return line_size(shape.dtype);
    }
    return has_nibbles(shape.codes) ? LANES / 2 : LANES;
}

/* Returns a code minus its zero point, which is exact. */
INLINE Register decode(Codes codes, RegisterIntegers bytes, size_t step, Register negated_zero)
{
    switch (codes) {
    case CODES_UINT4:
        /* The high half stays where it is, since a multiply-add costs no more than an add. */
        return register_multiply_add(register_of_integers(bytes & (step % 2 == 0 ? 0x0F : 0xF0)),
                                     register_broadcast(step % 2 == 0 ? 1 : 1.0F / 16),
                                     negated_zero);
    case CODES_UINT8:
        return register_of_integers(bytes & 0xFF) + negated_zero;
    case CODES_FP8:
        return (Register)((RegisterBits)bytes << 20 & 0x87F00000) * FP8_REBIAS;
    case CODES_FP4:
        return register_of_fp4((RegisterBits)bytes >> (step % 2 == 0 ? 0 : 4));
    default:
        return register_of_integers(bytes);
    }
}

/*
 * A quantised weight is rounded only once, by its scale, so every code path gets the same number.
 */
INLINE Register tile_register(TileShape shape, const Tile *tile, size_t panel, size_t step,
                              size_t index)
{
    const char *lines = tile->lines[panel];

    if (shape.is_fp8_kv) {
        return register_of_fp8_line(lines + step * LANES, index);
    }
    if (shape.codes == CODES_NONE) {
        return register_of_line(shape.dtype, lines + step * line_size(shape.dtype), index);
    }

    const char *line = lines + (has_nibbles(shape.codes) ? step / 2 : step) * LANES;
    return decode(shape.codes, register_load_bytes(line + index * REGISTER_LANES), step,
                  tile->negated_zeros[panel].at[index]) *
           tile->scales[panel].at[index];
}

INLINE Vector tile_weights(TileShape shape, const Tile *tile, size_t panel, size_t step)
{
    RETURN_EACH(tile_register(shape, tile, panel, step, index));
}

/* Adds input[row * stride + step] times line `step` of each panel. */
INLINE void tile_step(TileShape shape, Tile *tile, const float *input, size_t stride, size_t step)
{
    /* Of the weights and the inputs, the fewer stay in registers while the others pass through. */
    size_t columns = shape.panels * REGISTERS;
    bool holds_weights = columns <= shape.rows;

    UNROLL
    for (size_t index = 0; index < shape.rows * columns; index++) {
        size_t row = holds_weights ? index / columns : index % shape.rows;
        size_t column = holds_weights ? index % columns : index / shape.rows;
        size_t panel = column / REGISTERS;
        Register *sum = &tile->sums[row * shape.panels + panel].at[column % REGISTERS];

        *sum = register_multiply_add(register_broadcast(input[row * stride + step]),
                                     tile_register(shape, tile, panel, step, column % REGISTERS),
                                     *sum);
    }
}

/*
 * Returns how many of `rows` the next tile takes. Even shares keep each wide enough to hide
 * latency.
 */
INLINE size_t next_tile_rows(size_t rows, size_t most)
{
    if (rows <= most) {
        return rows;
    }
    return rows < 2 * most - 2 ? divide_up(rows, 2) : most;
}

#define ROWS_CASE(count, most, function, ...) \
    case count:                               \
        if ((count) <= (most)) {              \
            function(count, __VA_ARGS__);     \
        }                                     \
        break;

/* Calls function(rows, ...) with `rows`, from 1 to `most`, as a constant. */
#define SPECIALISE_ROWS(function, rows, most, ...) \
    switch (rows) {                                \
        ROWS_CASE(1, most, function, __VA_ARGS__)  \
        ROWS_CASE(2, most, function, __VA_ARGS__)  \
        ROWS_CASE(3, most, function, __VA_ARGS__)  \
        ROWS_CASE(4, most, function, __VA_ARGS__)  \
        ROWS_CASE(5, most, function, __VA_ARGS__)  \
        ROWS_CASE(6, most, function, __VA_ARGS__)  \
        ROWS_CASE(7, most, function, __VA_ARGS__)  \
        ROWS_CASE(8, most, function, __VA_ARGS__)  \
        ROWS_CASE(9, most, function, __VA_ARGS__)  \
        ROWS_CASE(10, most, function, __VA_ARGS__) \
        ROWS_CASE(11, most, function, __VA_ARGS__) \
        ROWS_CASE(12, most, function, __VA_ARGS__) \
    default:                                       \
        break;                                     \
    }
