/*
 * Finishes the tiles of heads whose spans decode has split among its blocks.
 *
 * The fold is a chain, but only of one multiply-add for each span. A batch of spans is loaded at
 * once, and their shares are worked out side by side, from a scan of their largest scores.
 */
#include "kernels/cuda/device/attention/fold.cuh"
#include "kernels/cuda/device/attention/span_list.cuh"

namespace
{

/* There is a thread for each dimension. A wider head has more blocks. */
constexpr uint32_t THREADS = 128;

constexpr uint32_t BATCH = 64;
constexpr uint32_t CHAIN_PIECE = 16; /* A short batch ends at a multiple of this. */

struct alignas(16) SpanShares {
    Shares shares;
    float total;
};

struct Folded {
    float largest = NO_SCORE;
    float total = 0;
    float sum = 0;
};

DEVICE uint32_t own_dimension()
{
    return blockIdx.z * THREADS + threadIdx.x;
}

/* The batch that starts at `offset`. Past the row's last span, it is filled with empty ones. */
DEVICE void fold_batch(Folded &folded, const DecodeLaunch &decode, const Entry &entry,
                       uint32_t offset, uint32_t head)
{
    __shared__ SpanShares of_span[BATCH];

    uint32_t size = decode.attend.kv.head_size;
    uint32_t heads = decode.attend.query_heads;
    uint32_t count = min(entry.span_count - offset, BATCH);
    size_t first = partial_index(decode.attend, entry, offset, head);
    const float2 *softmax = (const float2 *)decode.partials.softmax + first;
    const float *column = decode.partials.sums + first * size + own_dimension() % size;
    float2 own = threadIdx.x < count ? softmax[(size_t)threadIdx.x * heads] : float2{NO_SCORE, 0};
    float sums[BATCH];

    UNROLL
    for (uint32_t span = 0; span < BATCH; span++) {
        sums[span] = span < count ? *column : 0;
        column += (size_t)heads * size;
    }

    /* The barriers in scan_block also keep the last batch's reads ahead of the write below. */
    Scan<float> largest = scan_block(own.x, folded.largest, Larger{});
    if (threadIdx.x < BATCH) {
        of_span[threadIdx.x] = {shares_of(largest.before, own.x), own.y};
    }
    __syncthreads();

    folded.largest = largest.total;

    UNROLL
    for (uint32_t span = 0; span < BATCH; span++) {
        if (span % CHAIN_PIECE == 0 && span >= count) {
            break;
        }
        folded.total = of_span[span].shares.mix(folded.total, of_span[span].total);
        folded.sum = of_span[span].shares.mix(folded.sum, sums[span]);
    }
}

/* Of all the stretches that start inside a tile's spans, the first one folds them. */
DEVICE bool is_first_split(const DecodeLaunch &decode, const SpanList &list, const Entry &start)
{
    return may_split(decode, start) && start.offset > 0 && start.offset <= list.stretch;
}

/* A block for each [stretch, head of a tile, share of it]. Most end without waiting or working. */
__global__ void __launch_bounds__(THREADS, 4) fold_spans(ARGUMENTS(DecodeLaunch) decode)
{
    const Attending &attend = decode.attend;

    admit_next_kernel();
    if (is_first_block()) {
        await_earlier_kernels(); /* One block must wait, and this one has nothing to fold. */
        return;
    }

    SpanList list(decode);
    if (blockIdx.x * list.stretch >= list.length) {
        return;
    }

    Entry entry = list.at(blockIdx.x * list.stretch);
    if (!is_first_split(decode, list, entry) || blockIdx.y >= head_count(attend, entry.tile)) {
        return;
    }

    uint32_t head = entry.tile.first_head + blockIdx.y;
    Folded folded;

    await_earlier_kernels();
    for (uint32_t offset = 0; offset < entry.span_count; offset += BATCH) {
        fold_batch(folded, decode, entry, offset, head);
    }
    if (own_dimension() < attend.kv.head_size) {
        store_activation(attend.output, entry.row.token,
                         head * attend.kv.head_size + own_dimension(),
                         weighted_mean(folded.sum, folded.total));
    }
}

} // namespace

cudaError_t launch_fold_spans(const DecodeLaunch *decode, Queue queue)
{
    dim3 grid(queue.processors, min(decode->attend.group, (uint32_t)TILE_TOKENS),
              pieces(decode->attend.kv.head_size, THREADS));

    return launch(fold_spans, grid, THREADS, decode, queue);
}
