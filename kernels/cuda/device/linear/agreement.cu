/* Kernels with which the warm-up finds out whether two products give the same bits. */
#include "kernels/cuda/device/linear/launches.h"
#include "kernels/cuda/device/packs.cuh"

namespace
{

constexpr uint32_t THREADS = 128;

/*
 * Returns noise in [-1, 1] of many magnitudes, so that sums often round. It uses MurmurHash3's
 * constants.
 */
DEVICE float noise_at(uint32_t index)
{
    index = (index ^ index >> 16) * 0x85EBCA6B;
    index = (index ^ index >> 13) * 0xC2B2AE35;

    float uniform = (float)(int32_t)index * 0x1p-31F;
    return uniform * uniform * uniform;
}

/* A block for each of the rows that differ. It also writes that row's repeats. */
__global__ void __launch_bounds__(THREADS) fill_with_noise(ARGUMENTS(NoiseLaunch) noise)
{
    admit_and_await();

    uint32_t width = noise.rows.width;

    for (uint32_t column = threadIdx.x * PACK; column < width; column += THREADS * PACK) {
        Floats values;

        UNROLL
        for (uint32_t index = 0; index < PACK; index++) {
            uint32_t element = (column + index) * STREAMED_ROWS + blockIdx.x;

            values.at[index] = column + index < width ? noise_at(element + 1) : 0;
        }
        for (uint32_t row = blockIdx.x; row < noise.count; row += STREAMED_ROWS) {
            store_activations(noise.rows, row, column, values);
        }
    }
}

/*
 * A block for each [share of the outputs, row that differs]. It spoils what it has seen, so that
 * the next product cannot pass with this one's results.
 */
__global__ void __launch_bounds__(THREADS) compare_outputs(ARGUMENTS(CompareLaunch) compare)
{
    admit_and_await();

    const Product &product = compare.product;
    size_t width = product.weights.rows;

    for (size_t output = blockIdx.x * THREADS + threadIdx.x; output < width;
         output += (size_t)gridDim.x * THREADS) {
        uint32_t expected = __float_as_uint(compare.expected[blockIdx.y * width + output]);

        for (size_t row = blockIdx.y; row < product.row_count; row += STREAMED_ROWS) {
            float &actual = product.output[row * product.output_stride + output];

            if (__float_as_uint(actual) != expected) {
                *compare.differs = 1;
            }
            actual = __uint_as_float(~expected);
        }
    }
}

} // namespace

cudaError_t launch_noise(const NoiseLaunch *noise, Queue queue)
{
    return launch(fill_with_noise, STREAMED_ROWS, THREADS, noise, queue);
}

cudaError_t launch_compare(const CompareLaunch *compare, Queue queue)
{
    const Product &product = compare->product;
    uint32_t shares = pieces((uint32_t)product.weights.rows, THREADS);
    dim3 grid(shares < queue.processors ? shares : queue.processors,
              product.row_count < STREAMED_ROWS ? product.row_count : (uint32_t)STREAMED_ROWS);

    return launch(compare_outputs, grid, THREADS, compare, queue);
}
