/* Attention for 16-bit KV and heads of 64 or 128: how prefill and decode share out their tiles. */
#include "kernels/cuda/device/attention/attend_tile.cuh"

namespace
{

constexpr uint32_t WARPS = 4;
constexpr uint32_t THREADS = WARPS * WARP;

/* Below this, writing a partial result costs too much beside reading the pages. */
constexpr uint32_t MIN_SPLIT_PAGES = 2;

/*
 * A warp for each query head of each run. A block's warps read the same pages at about the same
 * time, so L1 serves most of them. The last runs have the most keys, and start first.
 */
template <DType TYPE, uint32_t SIZE>
__global__ void __launch_bounds__(THREADS) attend_prefill(ARGUMENTS(AttendLaunch) attend)
{
    admit_and_await();

    uint32_t group = queries_per_kv_head(attend);
    uint32_t task = blockIdx.x * WARPS + this_warp();
    if (task / group >= attend.count) {
        return;
    }

    Run run = attend.runs[attend.count - 1 - task / group];
    Token token = attend.tokens[run.first];
    uint32_t head = blockIdx.y * group + task % group;
    AttendingWarp<TYPE, SIZE> warp(attend, {query_of(attend, run.first, head),
                                            projected_width(attend), run.count, token.position, 1,
                                            blockIdx.y, attend.pages + token.page_table});

    warp.attend_to_pages(first_key_in_view(attend, token.position) / PAGE_TOKENS,
                         pieces(token.position + run.count, PAGE_TOKENS));

    UNROLL
    for (uint32_t side = 0; side < 2; side++) {
        uint32_t row = side * QUADS + this_quad();
        if (row < run.count) {
            warp.for_each_pack(
                side, 1 / warp.totals[side], [&](uint32_t column, const Floats &sums) {
                    store_activations(attend.output, run.first + row, head * SIZE + column, sums);
                });
        }
    }
}

/* How a token's pages are cut up. It is worked out here, since a graph's grid cannot change. */
struct Splits {
    uint32_t first_page;
    uint32_t end_page;
    uint32_t pages_each;
    uint32_t count;
};

DEVICE Splits splits_of(const AttendLaunch &attend, const Token &token)
{
    uint32_t first = first_key_in_view(attend, token.position) / PAGE_TOKENS;
    uint32_t end = token.page_table != NO_PAGES ? token.position / PAGE_TOKENS + 1 : first;
    uint32_t each = max(pieces(end - first, attend.splits), MIN_SPLIT_PAGES);

    return {first, end, each, pieces(end - first, each)};
}

DEVICE size_t partial_index(const AttendLaunch &attend, size_t run, uint32_t head, uint32_t split)
{
    return (run * attend.query_heads + head) * attend.splits + split;
}

HOST_AND_DEVICE inline uint32_t tiles_per_kv_head(const AttendLaunch &attend)
{
    return pieces(queries_per_kv_head(attend), TILE_TOKENS);
}

/* A warp for each [token, KV head, split]. A KV head's queries share one reading of its pages. */
template <DType TYPE, uint32_t SIZE>
__global__ void __launch_bounds__(THREADS) attend_decode(ARGUMENTS(AttendLaunch) attend)
{
    admit_and_await();

    uint32_t row = attend.runs[blockIdx.x].first;
    Token token = attend.tokens[row];
    Splits splits = splits_of(attend, token);
    uint32_t split = blockIdx.z * WARPS + this_warp();
    if (split >= splits.count) {
        return;
    }

    uint32_t kv_head = blockIdx.y / tiles_per_kv_head(attend);
    uint32_t skipped = blockIdx.y % tiles_per_kv_head(attend) * TILE_TOKENS;
    uint32_t first_head = kv_head * queries_per_kv_head(attend) + skipped;
    uint32_t head_count = min(queries_per_kv_head(attend) - skipped, (uint32_t)TILE_TOKENS);
    uint32_t first_page = splits.first_page + split * splits.pages_each;
    AttendingWarp<TYPE, SIZE> warp(attend,
                                   {query_of(attend, row, first_head), SIZE, head_count,
                                    token.position, 0, kv_head, attend.pages + token.page_table});

    warp.attend_to_pages(first_page, min(first_page + splits.pages_each, splits.end_page));

    UNROLL
    for (uint32_t side = 0; side < 2; side++) {
        uint32_t head = side * QUADS + this_quad();
        size_t index = partial_index(attend, blockIdx.x, first_head + head, split);
        if (head >= head_count) {
            continue;
        }

        warp.for_each_pack(side, 1, [&](uint32_t column, const Floats &sums) {
            store_floats(attend.partial_sums + index * SIZE, column, SIZE, sums);
        });
        if (place_in_quad() == 0) {
            ((float2 *)attend.partial_softmax)[index] = {warp.largest[side], warp.totals[side]};
        }
    }
}

/* A block for each [token, query head], and a thread for each dimension. */
__global__ void __launch_bounds__(THREADS) merge_splits(ARGUMENTS(AttendLaunch) attend)
{
    admit_and_await();

    uint32_t row = attend.runs[blockIdx.x].first;
    uint32_t count = splits_of(attend, attend.tokens[row]).count;
    uint32_t size = attend.kv.head_size;
    size_t first = partial_index(attend, blockIdx.x, blockIdx.y, 0);
    const float2 *softmax = (const float2 *)attend.partial_softmax + first;
    float largest = NO_SCORE;
    float total = 0;
    float sum = 0;

    for (uint32_t split = 0; split < count; split++) {
        largest = fmaxf(largest, softmax[split].x);
    }
    for (uint32_t split = 0; split < count; split++) {
        float weight = softmax_weight(softmax[split].x - largest, size);

        total += weight * softmax[split].y;
        sum += weight * attend.partial_sums[(first + split) * size + threadIdx.x];
    }
    store_activation(attend.output, row, blockIdx.y * size + threadIdx.x,
                     count > 0 ? sum / total : 0);
}

struct Kernels {
    void (*prefill)(AttendLaunch);
    void (*decode)(AttendLaunch);
};

template <DType TYPE> Kernels kernels_for_size(uint32_t head_size)
{
    if (head_size == 64) {
        return {attend_prefill<TYPE, 64>, attend_decode<TYPE, 64>};
    }
    return {attend_prefill<TYPE, 128>, attend_decode<TYPE, 128>};
}

Kernels kernels_for(const KvLayer &kv)
{
    return kv.dtype == DTYPE_BF16 ? kernels_for_size<DTYPE_BF16>(kv.head_size)
                                  : kernels_for_size<DTYPE_F16>(kv.head_size);
}

} // namespace

cudaError_t launch_attend_prefill(const AttendLaunch *attend, Queue queue)
{
    dim3 grid(pieces(attend->count * queries_per_kv_head(*attend), WARPS), attend->kv.head_count);

    return launch(kernels_for(attend->kv).prefill, grid, THREADS, attend, queue);
}

cudaError_t launch_attend_decode(const AttendLaunch *attend, Queue queue)
{
    dim3 grid(attend->count, attend->kv.head_count * tiles_per_kv_head(*attend),
              pieces(attend->splits, WARPS));
    dim3 merge_grid(attend->count, attend->query_heads);

    cudaError_t error = launch(kernels_for(attend->kv).decode, grid, THREADS, attend, queue);
    return error != cudaSuccess
               ? error
               : launch(merge_splits, merge_grid, attend->kv.head_size, attend, queue);
}
