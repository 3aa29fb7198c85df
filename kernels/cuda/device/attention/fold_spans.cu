/*
 * Finishes the tiles of queries whose spans decode has split among its blocks.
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
                       uint32_t offset, uint32_t query)
{
    __shared__ SpanShares of_span[BATCH];

    uint32_t size = decode.attend.kv.head_size;
    uint32_t stride = entry.tile.run.count * decode.attend.query_heads;
    uint32_t count = min(entry.span_count - offset, BATCH);
    size_t first = partial_index(decode.attend, entry, offset, query);
    const float2 *softmax = (const float2 *)decode.partials.softmax + first;
    const float *column = decode.partials.sums + first * size + own_dimension() % size;
    float2 own = threadIdx.x < count ? softmax[(size_t)threadIdx.x * stride] : float2{NO_SCORE, 0};
    float sums[BATCH];

    UNROLL
    for (uint32_t span = 0; span < BATCH; span++) {
        sums[span] = span < count ? *column : 0;
        column += (size_t)stride * size;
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

DEVICE void fold_query(const DecodeLaunch &decode, const Entry &entry, uint32_t query)
{
    const Attending &attend = decode.attend;
    Folded folded;

    for (uint32_t offset = 0; offset < entry.span_count; offset += BATCH) {
        fold_batch(folded, decode, entry, offset, query);
    }
    if (own_dimension() < attend.kv.head_size) {
        QueryPlace place = entry.tile.place_of(attend, query);
        float total = total_with_sink(attend, place, folded.largest, folded.total);

        store_activation(attend.output, place.token,
                         place.head * attend.kv.head_size + own_dimension(),
                         weighted_mean(folded.sum, total));
    }
}

/*
 * A block for each [stretch, query of one token in a tile, share of a head]. The stretches that
 * start inside a tile's spans deal its queries among their blocks. So a tile of one token needs
 * only the first of them, and most blocks end without waiting or working.
 */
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
    if (entry.offset == 0 || !may_split(decode, entry)) {
        return;
    }

    uint32_t earlier_splits = (entry.offset - 1) / list.stretch;
    uint32_t splits = earlier_splits + pieces(entry.span_count - entry.offset, list.stretch);
    uint32_t end = min(entry.tile.first_query + TILE_TOKENS, entry.tile.end_query(attend));

    for (uint32_t query = entry.tile.first_query + earlier_splits * gridDim.y + blockIdx.y;
         query < end; query += splits * gridDim.y) {
        await_earlier_kernels();
        fold_query(decode, entry, query);
    }
}

} // namespace

cudaError_t launch_fold_spans(const DecodeLaunch *decode, Queue queue)
{
    dim3 grid(queue.processors, min(decode->attend.group, (uint32_t)TILE_TOKENS),
              pieces(decode->attend.kv.head_size, THREADS));

    return launch(fold_spans, grid, THREADS, decode, queue);
}
