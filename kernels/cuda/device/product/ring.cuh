/*
 * The ring of stages in shared memory through which a block streams its input and its weights.
 *
 * A stage has a few blocks of 128 columns: first of the input's rows, and then of the weights of
 * the block's outputs. Both are stored as boxes, which are the rectangles that the TMA copies. For
 * example, a stage of 256 columns for 8 rows and 32 outputs in bf16 has four boxes of 8 lines and
 * four of 32 lines, each 128 bytes wide. That is 20 KiB, so the ring has five such stages.
 */
#pragma once

#include "kernels/cuda/device/threads.cuh"

constexpr uint32_t TILE_OUTPUTS = 16; /* The outputs of one warp. */
constexpr uint32_t MOST_TILES = 8;
constexpr uint32_t MOST_STAGES = 9;

/*
 * A box of 16-bit numbers is swizzled: pack p of line l is stored at place p ^ (l % 8) of that
 * line. So the eight lines that a warp loads together lie in different banks.
 */
constexpr uint32_t SWIZZLED_PACKS = 8;
constexpr uint32_t SWIZZLED_WIDTH = SWIZZLED_PACKS * PACK_SIZE;
constexpr uint32_t SWIZZLE_ALIGNMENT = SWIZZLED_PACKS * SWIZZLED_WIDTH;

/* A matrix in device memory, and the boxes that a stage has of it. All sizes are in bytes. */
struct Boxes {
    const char *data;
    uint32_t line_count;
    uint32_t line_size;

    uint32_t offset; /* Where the first box starts in a stage. */
    uint32_t count;
    uint32_t height; /* This is a number of lines. */
    uint32_t width;
    uint32_t block_stride; /* The distance from one block of 128 columns to the next. */
    bool is_swizzled;      /* If it is not, there is one box. */

    HOST_AND_DEVICE uint32_t box_offset(uint32_t box) const
    {
        return offset + box * height * width;
    }

    HOST_AND_DEVICE uint32_t end() const
    {
        return box_offset(count);
    }

    /* Returns a pack's offset in the stage. `pack` counts across all the boxes. */
    template <bool IS_SWIZZLED> DEVICE uint32_t offset_of(uint32_t line, uint32_t pack) const
    {
        if constexpr (IS_SWIZZLED) {
            return offset + (pack / SWIZZLED_PACKS * height + line) * SWIZZLED_WIDTH +
                   (pack ^ line) % SWIZZLED_PACKS * PACK_SIZE;
        } else {
            return offset + line * width + pack * PACK_SIZE;
        }
    }
};

/*
 * Moves the offset of a pack in the first swizzled box on by `packs`, which must share no bit with
 * that pack's number. This is much quicker than a new offset_of.
 */
DEVICE uint32_t advance_swizzled(uint32_t offset, uint32_t packs, uint32_t height)
{
    return (offset ^ packs % SWIZZLED_PACKS * PACK_SIZE) +
           packs / SWIZZLED_PACKS * height * SWIZZLED_WIDTH;
}

/* One stage's worth of a block's work. */
struct Step {
    uint32_t first_output; /* This is a line of the weights. */
    uint32_t index;        /* The number of earlier steps for the same outputs. */
    uint32_t stage;
    uint32_t parity; /* It flips each time that the ring wraps around. */
};

struct Ring {
    Boxes input;
    Boxes weights;
    uint32_t depth;       /* The blocks of 128 columns in a stage. */
    uint32_t block_count; /* The blocks of 128 columns in a whole line. */
    uint32_t stage_count;
    uint32_t stage_size;

    /* Each block sets these: its rows, and the range of weights that it takes a share of. */
    uint32_t first_row;
    uint32_t end_row;
    uint32_t first_line;
    uint32_t end_line;

    DEVICE uint32_t tile_count() const
    {
        return weights.height / TILE_OUTPUTS;
    }

    DEVICE Step first_step() const
    {
        return {first_line + blockIdx.x * weights.height};
    }

    DEVICE bool exists(const Step &step) const
    {
        return step.first_output < end_line;
    }

    DEVICE bool completes_outputs(const Step &step) const
    {
        return (step.index + 1) * depth >= block_count;
    }

    DEVICE Step after(Step step) const
    {
        if (completes_outputs(step)) {
            step.index = 0;
            step.first_output += gridDim.x * weights.height;
        } else {
            step.index++;
        }
        if (++step.stage == stage_count) {
            step.stage = 0;
            step.parity ^= 1;
        }
        return step;
    }

    DEVICE char *stage_of(const Step &step) const
    {
        char *memory = dynamic_shared();

        return memory + (-shared_address(memory) % SWIZZLE_ALIGNMENT + step.stage * stage_size);
    }
};
