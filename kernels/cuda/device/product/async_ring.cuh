/*
 * Fills the ring with cp.async, on cards that have no TMA. A few warps cannot keep enough of those
 * copies in flight, so the block has MOST_TILES warps that all copy, even if fewer have a tile.
 */
#pragma once

#include "kernels/cuda/device/product/ring.cuh"

constexpr uint32_t COPYING_THREADS = MOST_TILES * WARP;

/* Stores what the TMA would: zeros for whatever lies outside the matrix. */
DEVICE void copy_boxes_async(const Ring &ring, const Boxes &boxes, const Step &step,
                             uint32_t first_line)
{
    constexpr uint32_t LINE_THREADS = 16;
    uint32_t packs = boxes.count * boxes.width / PACK_SIZE;

    for (uint32_t pack = threadIdx.x % LINE_THREADS; pack < packs; pack += LINE_THREADS) {
        uint32_t start = (step.index * packs + pack) * PACK_SIZE;

        for (uint32_t line = threadIdx.x / LINE_THREADS; line < boxes.height;
             line += COPYING_THREADS / LINE_THREADS) {
            bool is_inside = first_line + line < boxes.line_count && start < boxes.line_size;
            size_t source = is_inside ? size_t{first_line + line} * boxes.line_size + start : 0;
            uint32_t target = boxes.is_swizzled ? boxes.offset_of<true>(line, pack)
                                                : boxes.offset_of<false>(line, pack);

            copy_async(ring.stage_of(step) + target, boxes.data + source, is_inside);
        }
    }
}

/* The wait instruction takes only a constant, so this branches to one. */
template <uint32_t MOST = MOST_STAGES - 2> DEVICE void await_copies_but(uint32_t pending)
{
    if constexpr (MOST > 0) {
        if (pending < MOST) {
            await_copies_but<MOST - 1>(pending);
            return;
        }
    }
    await_copies<MOST>();
}

/* Starts a step's copies as one group, which is empty if there is no such step. */
DEVICE Step copy_step_async(const Ring &ring, const Step &step)
{
    if (ring.exists(step)) {
        copy_boxes_async(ring, ring.weights, step, step.first_output);
        copy_boxes_async(ring, ring.input, step, ring.first_row);
    }
    commit_copies();
    return ring.after(step);
}

/* Kernels do not overlap on these cards, so nothing is gained by copying before the wait. */
template <typename Tile> DEVICE void stream_with_async_copies(const Ring &ring, Tile &tile)
{
    Step ahead = ring.first_step();

    await_and_admit();
    while (ahead.stage + 1 < ring.stage_count) {
        ahead = copy_step_async(ring, ahead);
    }

    for (Step step = ring.first_step(); ring.exists(step); step = ring.after(step)) {
        /* After the barrier this step's stage is full, and the last step's is free. */
        await_copies_but(ring.stage_count - 2);
        __syncthreads();
        ahead = copy_step_async(ring, ahead);

        if (this_warp() < ring.tile_count()) {
            tile.add_stage(step);
            tile.store_if_complete(step);
        }
    }
}
