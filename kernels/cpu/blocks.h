/* How a projection's output is cut into blocks, each of which is one task. */
#pragma once

#include "kernels/cpu/routines.h"

enum {
    MOST_BLOCK_ROWS = 512,

    /* A thread's scratch space: a product's own, and then a block of gates beside one of ups. */
    GATED_STRIDE = 2 * BLOCK_PANELS * LANES,
    BLOCK_SCRATCH = PRODUCT_SCRATCH + MOST_BLOCK_ROWS * GATED_STRIDE,
};

typedef struct {
    const Matrix *parts;
    size_t row_count;
    size_t output_width; /* The outputs of all parts together. */

    size_t block_rows;
    size_t block_panels;
    size_t column_count; /* The number of blocks that lie side by side in one row of blocks. */
    size_t count;
} Blocks;

typedef struct {
    Range rows;
    size_t part;
    size_t part_offset; /* Where the part starts in a row of the output. */
    Panels panels;
} Block;

Blocks blocks_cut(const Matrix *parts, size_t part_count, size_t row_count, size_t threads);

/* Blocks with consecutive numbers have neighbouring weights in memory. */
Block block_at(const Blocks *blocks, size_t number);
