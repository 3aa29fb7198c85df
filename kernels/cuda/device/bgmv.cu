/*
 * LoRA for single rows: each is multiplied by its own adapter's factors.
 *
 * Every weight is used once, so this is bound by memory. An H100 needs about 2 MB of loads in
 * flight to fill its bandwidth, and 32 rows of rank 16 have only 4 MB for a 4096-wide projection.
 * So each thread issues a batch of loads before it uses the first.
 */
#include "kernels/cuda/device/sites.cuh"

namespace
{

constexpr uint32_t SHRINK_WARPS = 8;
constexpr uint32_t WARP_RANKS = 2;
constexpr uint32_t WARP_STEPS = 4;
constexpr uint32_t BLOCK_RANKS = SHRINK_WARPS * WARP_RANKS;

/* With fewer rows than this, more blocks share a row's ranks. */
constexpr uint32_t ROWS_THAT_FILL = 32;

constexpr uint32_t EXPAND_THREADS = 128;

/* One lane's share of the dot products of WARP_RANKS rows of `lora_a` with inputs [first, end). */
template <DType TYPE>
DEVICE void dot_ranks(const Matrix &lora_a, uint32_t first_rank, const float *input, uint32_t first,
                      uint32_t end, float (&sums)[WARP_RANKS])
{
    for (first += this_lane() * PACK; first < end; first += WARP_STEPS * WARP * PACK) {
        Pack<TYPE> weights[WARP_STEPS][WARP_RANKS];

        UNROLL
        for (uint32_t load = 0; load < WARP_STEPS * WARP_RANKS; load++) {
            uint32_t column = first + load / WARP_RANKS * WARP * PACK;
            uint32_t rank = first_rank + load % WARP_RANKS;
            weights[load / WARP_RANKS][load % WARP_RANKS] =
                load_pack<TYPE>(lora_a.data, rank * padded(lora_a.columns) + column,
                                column < end && rank < lora_a.rows);
        }

        UNROLL
        for (uint32_t step = 0; step < WARP_STEPS; step++) {
            Floats values = load_floats(input, first + step * WARP * PACK, end);

            UNROLL
            for (uint32_t rank = 0; rank < WARP_RANKS; rank++) {
                sums[rank] = add_dot(sums[rank], weights[step][rank], values);
            }
        }
    }
}

/* A block for each [row, part and slice, share of the ranks]. */
__global__ void __launch_bounds__(SHRINK_WARPS *WARP, 1) bgmv_shrink(ARGUMENTS(LoraLaunch) lora)
{
    admit_and_await();

    Segment segment = lora.segments[blockIdx.x];
    uint32_t part = blockIdx.y / lora.slice_count;
    uint32_t slice = blockIdx.y % lora.slice_count;
    const AdapterSite *site = lora_site(lora, segment, part);
    if (site == nullptr) {
        return;
    }

    Matrix lora_a = site->lora_a;
    const float *input = input_row(lora.projection, segment.first);
    uint32_t first = slice * lora.slice_width;
    uint32_t end = min(first + lora.slice_width, lora.projection.input_width);

    for (uint32_t rank = blockIdx.z * BLOCK_RANKS + this_warp() * WARP_RANKS; rank < lora_a.rows;
         rank += gridDim.z * BLOCK_RANKS) {
        float sums[WARP_RANKS] = {};

        with_dtype(lora_a.dtype, [&](auto type) {
            dot_ranks<type.value>(lora_a, rank, input, first, end, sums);
        });

        UNROLL
        for (uint32_t index = 0; index < WARP_RANKS; index++) {
            float sum = across_lanes(sums[index], Add{});
            if (this_lane() == 0) {
                shrunk_slot(lora, segment.first, part, slice)[rank + index] = sum;
            }
        }
    }
}

template <DType TYPE>
DEVICE void add_ranks(const Matrix &lora_b, const float *shrunk, uint32_t column, Floats &sums)
{
    constexpr uint32_t BATCH = 64 / Pack<TYPE>::WORDS;

    for (uint32_t first = 0; first < lora_b.columns; first += BATCH) {
        Pack<TYPE> weights[BATCH];

        UNROLL
        for (uint32_t rank = 0; rank < BATCH; rank++) {
            weights[rank] =
                load_pack<TYPE>(lora_b.data, (first + rank) * padded(lora_b.rows) + column,
                                first + rank < lora_b.columns);
        }

        UNROLL
        for (uint32_t rank = 0; rank < BATCH; rank++) {
            UNROLL
            for (uint32_t index = 0; index < PACK; index++) {
                sums.at[index] = fmaf(shrunk[first + rank], weights[rank][index], sums.at[index]);
            }
        }
    }
}

/* A block for each [row, part, share of the outputs]. */
__global__ void __launch_bounds__(EXPAND_THREADS, 4) bgmv_expand(ARGUMENTS(LoraLaunch) lora)
{
    __shared__ float shrunk[MAX_LORA_RANK];

    admit_and_await();

    Segment segment = lora.segments[blockIdx.x];
    uint32_t part = blockIdx.y;
    uint32_t width = part_width(lora.projection, part);
    uint32_t first = blockIdx.z * EXPAND_THREADS * PACK;
    const AdapterSite *site = first < width ? lora_site(lora, segment, part) : nullptr;
    if (site == nullptr) {
        return;
    }

    Matrix lora_b = site->lora_b;
    float *output = output_row(lora.projection, segment.first, part);
    uint32_t column = first + threadIdx.x * PACK;
    Floats sums = load_floats(output, column, width);

    for (uint32_t rank = threadIdx.x; rank < MAX_LORA_RANK; rank += EXPAND_THREADS) {
        shrunk[rank] = rank < lora_b.columns
                           ? site->scale * sum_of_slices(lora, segment.first, part, rank)
                           : 0;
    }
    __syncthreads();

    if (column < width) {
        with_dtype(lora_b.dtype,
                   [&](auto type) { add_ranks<type.value>(lora_b, shrunk, column, sums); });
        store_floats(output, column, width, sums);
    }
}

} // namespace

cudaError_t launch_bgmv(const LoraLaunch *lora, Queue queue)
{
    const Projection &projection = lora->projection;
    uint32_t rows = lora->segment_count;
    uint32_t shares = pieces(ROWS_THAT_FILL, rows < 2 ? 2 : rows);
    dim3 shrink_grid(rows, projection.part_count * lora->slice_count, shares);
    dim3 expand_grid(rows, projection.part_count,
                     pieces(projection.widest_part, EXPAND_THREADS * PACK));

    cudaError_t error = launch(bgmv_shrink, shrink_grid, SHRINK_WARPS * WARP, lora, queue);
    return error != cudaSuccess ? error
                                : launch(bgmv_expand, expand_grid, EXPAND_THREADS, lora, queue);
}
