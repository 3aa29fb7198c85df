#include "kernels/cpu/blocks.h"

enum {
    FEWEST_BLOCK_ROWS = 64,
    ROW_MULTIPLE = 8,

    /* Each thread gets at least this many, if the work can be cut that fine. */
    TASKS_PER_THREAD = 2,
};

static size_t panels_of(const Matrix *matrix)
{
    return divide_up(matrix->rows, LANES);
}

static size_t columns_of(const Blocks *blocks, size_t part)
{
    return divide_up(panels_of(&blocks->parts[part]), blocks->block_panels);
}

/* Blocks are as large as they can be while every thread gets its tasks. Many rows are cut first. */
Blocks blocks_cut(const Matrix *parts, size_t part_count, size_t row_count, size_t threads)
{
    Blocks blocks = {parts, row_count, .block_panels = BLOCK_PANELS};

    for (size_t part = 0; part < part_count; part++) {
        blocks.output_width += parts[part].rows;
    }
    if (blocks.output_width == 0 || row_count == 0) {
        return blocks;
    }

    size_t panels = divide_up(blocks.output_width, LANES);
    size_t wanted_cuts = divide_up(threads * TASKS_PER_THREAD * BLOCK_PANELS, panels);
    size_t cuts = larger(divide_up(row_count, MOST_BLOCK_ROWS),
                         smaller(wanted_cuts, row_count / FEWEST_BLOCK_ROWS));

    blocks.block_rows = round_up(divide_up(row_count, cuts), ROW_MULTIPLE);
    while (blocks.block_panels > 1 && cuts * panels < threads * blocks.block_panels) {
        blocks.block_panels /= 2;
    }
    for (size_t part = 0; part < part_count; part++) {
        blocks.column_count += columns_of(&blocks, part);
    }
    blocks.count = divide_up(row_count, blocks.block_rows) * blocks.column_count;
    return blocks;
}

Block block_at(const Blocks *blocks, size_t number)
{
    size_t first_row = number / blocks->column_count * blocks->block_rows;
    size_t column = number % blocks->column_count;
    Block block = {{first_row, smaller(first_row + blocks->block_rows, blocks->row_count)}};

    while (column >= columns_of(blocks, block.part)) {
        column -= columns_of(blocks, block.part);
        block.part_offset += blocks->parts[block.part++].rows;
    }

    const Matrix *matrix = &blocks->parts[block.part];
    size_t first = column * blocks->block_panels;

    block.panels =
        (Panels){matrix, first, smaller(blocks->block_panels, panels_of(matrix) - first)};
    return block;
}
