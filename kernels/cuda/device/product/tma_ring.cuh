/*
 * Fills the ring with the TMA, on sm_90 and later. The block has a warp for each tile, which only
 * multiplies, and one more, whose first thread starts all the copies.
 */
#pragma once

#include "kernels/cuda/device/product/ring.cuh"
#include "kernels/cuda/device/tma.cuh"

struct TensorMaps {
    CUtensorMap input;
    CUtensorMap weights;
    Eviction weights_eviction;
};

struct StageBarriers {
    uint64_t filled[MOST_STAGES];
    uint64_t released[MOST_STAGES];
};

/* A map describes the lines as 16-bit numbers, whatever they hold. */
inline cudaError_t encode_map(const Boxes &boxes, Queue queue, CUtensorMap *map)
{
    cuuint64_t sizes[] = {boxes.line_size / sizeof(uint16_t), boxes.line_count};
    cuuint64_t line_stride = boxes.line_size;
    cuuint32_t box[] = {boxes.width / (uint32_t)sizeof(uint16_t), boxes.height};
    cuuint32_t steps[] = {1, 1};
    CUresult result = queue.encode_tensor_map(
        map, CU_TENSOR_MAP_DATA_TYPE_BFLOAT16, 2, const_cast<char *>(boxes.data), sizes,
        &line_stride, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
        boxes.is_swizzled ? CU_TENSOR_MAP_SWIZZLE_128B : CU_TENSOR_MAP_SWIZZLE_NONE,
        CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);

    return result == CUDA_SUCCESS ? cudaSuccess : cudaErrorInvalidValue;
}

/* Weights that only one block reads are the first to leave L2, so that they displace nothing. */
inline cudaError_t encode_maps(const Ring &ring, bool rereads_weights, Queue queue,
                               TensorMaps *maps)
{
    cudaError_t error = encode_map(ring.input, queue, &maps->input);

    maps->weights_eviction = rereads_weights ? Eviction::NORMAL : Eviction::FIRST;
    return error != cudaSuccess ? error : encode_map(ring.weights, queue, &maps->weights);
}

/* The thread that copies. */
class TmaCopier
{
  public:
    DEVICE TmaCopier(const Ring &whole, const TensorMaps &tensor_maps, StageBarriers &of_stages)
        : ring(whole), maps(tensor_maps), barriers(of_stages)
    {
    }

    /* This need not wait for earlier kernels, since weights are constants. */
    DEVICE void copy_first_weights() const
    {
        for (Step step = ring.first_step(); ring.exists(step) && step.parity == 0;
             step = ring.after(step)) {
            copy_weights(step);
        }
    }

    DEVICE void copy_the_rest() const
    {
        bool has_wrapped = false;

        for (Step step = ring.first_step(); ring.exists(step); step = ring.after(step)) {
            has_wrapped |= step.parity != 0;
            if (has_wrapped) {
                await_phase(&barriers.released[step.stage], step.parity ^ 1);
                copy_weights(step);
            }
            copy_boxes(ring.input, maps.input, step, ring.first_row, Eviction::NORMAL);
        }
    }

  private:
    const Ring &ring;
    const TensorMaps &maps;
    StageBarriers &barriers;

    /* This also announces the bytes of the input, which the caller copies later. */
    DEVICE void copy_weights(const Step &step) const
    {
        arrive_expecting(&barriers.filled[step.stage], ring.weights.end());
        copy_boxes(ring.weights, maps.weights, step, step.first_output, maps.weights_eviction);
    }

    DEVICE void copy_boxes(const Boxes &boxes, const CUtensorMap &map, const Step &step,
                           uint32_t first_line, Eviction eviction) const
    {
        for (uint32_t box = 0; box < boxes.count; box++) {
            uint32_t column = (step.index * boxes.count + box) * boxes.width / 2;

            copy_box(ring.stage_of(step) + boxes.box_offset(box), &map, column, first_line,
                     &barriers.filled[step.stage], eviction);
        }
    }
};

/*
 * Without the fence, ptxas may move the arrival above the warp's last loads from the stage, and the
 * next copy then overwrites what they read. On an H100 that has given wrong logits.
 */
DEVICE void release_stage(uint64_t *released)
{
    fence_before_tma();
    __syncwarp();
    if (this_lane() == 0) {
        arrive(released);
    }
}

template <typename Tile>
DEVICE void stream_with_tma(const Ring &ring, const TensorMaps &maps, Tile &tile)
{
    __shared__ StageBarriers barriers;

    TmaCopier copier(ring, maps, barriers);
    bool copies = threadIdx.x == ring.tile_count() * WARP;

    if (threadIdx.x < ring.stage_count) {
        init_barrier(&barriers.filled[threadIdx.x], 1);
        init_barrier(&barriers.released[threadIdx.x], ring.tile_count());
    }
    __syncthreads();

    if (copies) {
        copier.copy_first_weights();
    }
    __syncwarp();
    await_and_admit();

    if (copies) {
        copier.copy_the_rest();
    }
    if (this_warp() == ring.tile_count()) {
        return;
    }

    for (Step step = ring.first_step(); ring.exists(step); step = ring.after(step)) {
        await_phase(&barriers.filled[step.stage], step.parity);
        tile.add_stage(step);
        release_stage(&barriers.released[step.stage]);
        tile.store_if_complete(step);
    }
}
