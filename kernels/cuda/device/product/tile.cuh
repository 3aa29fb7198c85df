/* One warp's share of a product: the sums of 16 outputs, for EIGHTS * 8 rows. */
#pragma once

#include "kernels/cuda/device/codes.cuh"
#include "kernels/cuda/device/linear/launches.h"
#include "kernels/cuda/device/product/ring.cuh"
#include "kernels/cuda/device/tensor_cores.cuh"

/* The weights are the left operand of each step, and 8 rows are the right. */
template <DType TYPE, uint32_t EIGHTS, Codes CODES> class TileSums
{
  public:
    DEVICE TileSums(const Product &whole, const Ring &stages, uint32_t column)
        : product(whole), ring(stages), first_column(column),
          own_input(ring.input.offset_of<true>(this_lane() % 8, this_lane() / 8)),
          own_weights(ring.weights.offset_of<CODES == CODES_NONE>(
              first_line() + this_lane() % TILE_OUTPUTS, this_lane() / TILE_OUTPUTS)),
          own_block(ring.weights.offset_of<false>(first_line() + this_quad(), 0))
    {
    }

    DEVICE void add_stage(const Step &step)
    {
        const char *stage = ring.stage_of(step);
        uint32_t blocks = min(ring.depth, ring.block_count - step.index * ring.depth);

        NO_UNROLL
        for (uint32_t block = 0; block < blocks; block++) {
            uint32_t input_offset = block * ring.input.block_stride;
            uint32_t weight_offset = block * ring.weights.block_stride;

            if (CODES == CODES_NONE || product.weights.format.scale_dtype == TYPE) {
                add_block<true>(stage + input_offset, stage + weight_offset);
            } else {
                add_block<false>(stage + input_offset, stage + weight_offset);
            }
        }
    }

    DEVICE void store_if_complete(const Step &step)
    {
        if (!ring.completes_outputs(step)) {
            return;
        }

        uint32_t row = ring.first_row + 2 * place_in_quad();
        uint32_t output = step.first_output + first_line() + this_quad();
        size_t stride = product.output_stride;
        float *target = product.output + (row * stride + (first_column + output - ring.first_line));

        UNROLL
        for (auto &of_eight : sums) {
            UNROLL
            for (uint32_t index = 0; index < 4; index++) {
                if (row + index % 2 < ring.end_row && output + index / 2 * QUADS < ring.end_line) {
                    target[index % 2 * stride + size_t{index / 2} * QUADS] = of_eight[index];
                }
                of_eight[index] = 0;
            }
            row += 8;
            target += 8 * stride;
        }
    }

  private:
    static constexpr uint32_t SPAN_PACKS = SMALLEST_GROUP / PACK;

    /* The left operands of the two steps that a span of 32 columns takes: see tensor_cores.cuh. */
    using Weights = uint32_t[2][4];

    const Product &product;
    const Ring &ring;
    uint32_t first_column; /* The column of the output that the ring's first line goes to. */

    /* These are the offsets in a stage of the first packs that this lane gives to load_tiles. */
    uint32_t own_input;
    uint32_t own_weights;

    uint32_t
        own_block; /* The offset of the first block of the upper line that this lane unpacks. */
    float sums[EIGHTS][4] = {};

    static DEVICE uint32_t first_line()
    {
        return this_warp() * TILE_OUTPUTS;
    }

    /* Each pointer is the stage's start, moved on so that the block lies where the first would. */
    template <bool HAS_NARROW_SCALES>
    DEVICE void add_block(const char *input_stage, const char *weight_stage)
    {
        UNROLL
        for (uint32_t span = 0; span < BLOCK_SCALES; span++) {
            const char *rows =
                input_stage + advance_swizzled(own_input, span * SPAN_PACKS, EIGHTS * 8);
            Weights weights;

            if constexpr (CODES == CODES_NONE) {
                load_weights(weights, weight_stage, span);
            } else {
                unpack_weights<HAS_NARROW_SCALES>(weights, weight_stage, span);
            }

            UNROLL
            for (size_t eight = 0; eight < EIGHTS; eight++) {
                uint32_t inputs[4];

                load_tiles(inputs, rows + eight * 8 * SWIZZLED_WIDTH);
                multiply_tiles<TYPE>(sums[eight], weights[0], {inputs[0], inputs[1]});
                multiply_tiles<TYPE>(sums[eight], weights[1], {inputs[2], inputs[3]});
            }
        }
    }

    DEVICE void load_weights(Weights &weights, const char *stage, uint32_t span) const
    {
        UNROLL
        for (uint32_t step = 0; step < 2; step++) {
            uint32_t packs = span * SPAN_PACKS + 2 * step;

            load_tiles(weights[step],
                       stage + advance_swizzled(own_weights, packs, ring.weights.height));
        }
    }

    /*
     * One load gives a lane its word of two neighbouring packs, for its upper and its lower line.
     * Those packs are one span of 8-bit codes, or two spans of 4-bit codes.
     */
    template <bool HAS_NARROW_SCALES>
    DEVICE void unpack_weights(Weights &weights, const char *stage, uint32_t span) const
    {
        using Span = NarrowSpan<TYPE, CODES, HAS_NARROW_SCALES>;
        constexpr uint32_t WORD_PAIRS = 16 / Span::BITS;

        size_t first_pack = span * SPAN_PACKS / WORD_PAIRS;
        uint32_t words[4];

        load_tiles(words, stage + own_weights + first_pack / 2 * 2 * PACK_SIZE);

        UNROLL
        for (uint32_t side = 0; side < 2; side++) {
            uint32_t block = own_block + side * QUADS * ring.weights.width;
            Span coded(product.weights.format, stage + block, span);

            UNROLL
            for (uint32_t pair = 0; pair < 4; pair++) {
                uint32_t word = words[(first_pack + pair / WORD_PAIRS) % 2 * 2 + side];

                weights[pair / 2][pair % 2 * 2 + side] =
                    coded.weights_of(word >> pair % WORD_PAIRS * Span::BITS);
            }
        }
    }
};
