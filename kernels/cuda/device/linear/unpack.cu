/* Writes quantised weights out in full, for cuBLAS. */
#include "kernels/cuda/device/codes.cuh"
#include "kernels/cuda/device/linear/launches.h"

namespace
{

constexpr uint32_t THREADS = 128;

/* A block for each [row, share of the columns]. The wait is for the last product to be done. */
__global__ void __launch_bounds__(THREADS) unpack_weights(ARGUMENTS(UnpackLaunch) unpack)
{
    admit_and_await();

    const Matrix &coded = unpack.coded;
    uint32_t column = (blockIdx.y * THREADS + threadIdx.x) * PACK;
    if (column >= unpack.lines.width) {
        return;
    }

    uint32_t in_block = column % BLOCK_COLUMNS;
    CodedSpan span(coded.format, block_of(coded, blockIdx.x, column), in_block / SMALLEST_GROUP);
    Floats weights;

    UNROLL
    for (uint32_t index = 0; index < PACK; index++) {
        weights.at[index] = span.weight_at(in_block + index);
    }
    store_activations(unpack.lines, blockIdx.x, column, weights);
}

} // namespace

cudaError_t launch_unpack(const UnpackLaunch *unpack, Queue queue)
{
    dim3 grid((uint32_t)unpack->coded.rows, pieces(unpack->lines.width, THREADS * PACK));

    return launch(unpack_weights, grid, THREADS, unpack, queue);
}
