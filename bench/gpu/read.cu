#include "bench/gpu/read.h"

#include "kernels/cuda/device/threads.cuh"

namespace
{

constexpr uint32_t THREADS = 256;
constexpr uint32_t LOADS = 8;
constexpr size_t BLOCK_WORDS = (size_t)THREADS * LOADS;

__global__ void __launch_bounds__(THREADS) read_all(ARGUMENTS(ReadLaunch) read)
{
    size_t count = read.size / sizeof(uint4);
    uint32_t mixed = 0;

    UNROLL
    for (size_t load = 0; load < LOADS; load++) {
        size_t index = blockIdx.x * BLOCK_WORDS + load * THREADS + threadIdx.x;
        uint4 words = index < count ? ((const uint4 *)read.data)[index] : uint4{};

        mixed ^= words.x ^ words.y ^ words.z ^ words.w;
    }
    if (mixed == 0x9E3779B9) {
        *read.sink = mixed;
    }
}

} // namespace

cudaError_t launch_read(const ReadLaunch *read, Queue queue)
{
    auto blocks = (uint32_t)(read->size / sizeof(uint4) / BLOCK_WORDS + 1);

    return launch(read_all, blocks, THREADS, read, queue);
}
