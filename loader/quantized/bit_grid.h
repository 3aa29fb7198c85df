/* Finds each of a matrix's small integers in a checkpoint's tensor, however they are packed. */
#pragma once

#include "common/sizes.h"
#include "loader/model/model_data.h"

typedef struct {
    size_t word_bits; /* The width of the stored tensor's type: 8 or 32. */
    size_t bits;
    bool is_transposed;

    /* A word holds neighbouring rows if this is set, and otherwise neighbouring columns. */
    bool packs_rows;

    bool is_interleaved; /* AWQ puts the four even integers of a word before the four odd ones. */
    uint8_t offset;      /* Is added to each integer, modulo 256. */
    Shape shape;         /* The shape of the unpacked matrix. */
} BitGrid;

/* Returns the packed shape in words, before any transposition. */
static inline Shape grid_words(const BitGrid *grid)
{
    size_t in_word = grid->word_bits / grid->bits;

    return (Shape){divide_up(grid->shape.rows, grid->packs_rows ? in_word : 1),
                   divide_up(grid->shape.columns, grid->packs_rows ? 1 : in_word)};
}

static inline Shape grid_stored_shape(const BitGrid *grid)
{
    Shape words = grid_words(grid);

    return grid->is_transposed ? (Shape){words.columns, words.rows} : words;
}

/* Returns the bit offset of an index along an axis whose words are `stride` apart. */
static inline size_t grid_axis_bit(const BitGrid *grid, size_t index, size_t stride, bool is_packed)
{
    size_t in_word = is_packed ? grid->word_bits / grid->bits : 1;
    size_t slot = index % in_word;

    slot = grid->is_interleaved ? slot / 2 + slot % 2 * 4 : slot;
    return index / in_word * stride * grid->word_bits + slot * grid->bits;
}

/* The integer at a row and column starts at bit grid_row_bit() + grid_column_bit(). */
static inline size_t grid_row_bit(const BitGrid *grid, size_t row)
{
    return grid_axis_bit(grid, row, grid->is_transposed ? 1 : grid_words(grid).columns,
                         grid->packs_rows);
}

static inline size_t grid_column_bit(const BitGrid *grid, size_t column)
{
    return grid_axis_bit(grid, column, grid->is_transposed ? grid_words(grid).rows : 1,
                         !grid->packs_rows);
}

static inline uint8_t grid_read(BitGrid grid, const uint8_t *data, size_t bit)
{
    unsigned byte = data[bit / 8];

    return (uint8_t)((byte >> bit % 8 & ((1U << grid.bits) - 1)) + grid.offset);
}
