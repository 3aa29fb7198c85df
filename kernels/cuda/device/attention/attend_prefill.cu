/*
 * Attention for runs of tokens. A block takes 128 queries of one KV head, 16 for each warp, and
 * goes through their spans in order. The values arrive under the scores, and the next keys under
 * the values.
 *
 * The sums for a head of 256 would not fit the registers, so two blocks each take half of them.
 */
#include "kernels/cuda/device/attention/span.cuh"

namespace
{

constexpr uint32_t BLOCK_QUERIES = SPAN_PAGES * TILE_TOKENS;
constexpr uint32_t COLUMNS_AT_ONCE = 32; /* Four chains of products, in 16 registers. */

static_assert(BLOCK_QUERIES == RUN_TOKENS, "a run needs at most a block for each query head");

HOST_AND_DEVICE constexpr uint32_t block_columns(uint32_t head_size)
{
    return head_size < 128 ? head_size : 128;
}

template <uint32_t SIZE> struct Staging {
    Tile<SIZE> keys[SPAN_PAGES];
    Tile<SIZE> values[SPAN_PAGES]; /* This holds the queries at first. */
};

/* The last queries have the most keys, so they start first. */
DEVICE Bundle bundle_of_block(const PrefillLaunch &prefill)
{
    const Attending &attend = prefill.attend;
    uint32_t index = gridDim.x - 1 - blockIdx.x;

    return {prefill.runs[index / attend.query_heads], index % attend.kv.head_count,
            index / attend.kv.head_count % attend.group * BLOCK_QUERIES};
}

template <uint32_t SIZE>
DEVICE void fetch_queries(Tile<SIZE> &tile, const Attending &attend, const Bundle &task,
                          uint32_t first_query)
{
    for_each_pack<SIZE>([&](uint32_t line, uint32_t pack) {
        fetch_query<SIZE>(tile.lines[line], pack, attend, task, first_query + line);
    });
}

template <DType TYPE>
DEVICE Softmax weigh_span(Weights (&weights)[SPAN_PAGES], const Sums<SPAN_KEYS> &scores)
{
    Softmax softmax = {{largest_score(scores, 0), largest_score(scores, 1)}};

    UNROLL
    for (uint32_t page = 0; page < SPAN_PAGES; page++) {
        weights[page] = weigh_page<TYPE>(scores, page, softmax.largest);
    }
    total_weights<TYPE>(softmax, weights);
    return softmax;
}

/* Most spans are wholly in view, and skip this work. */
DEVICE void hide_unseen(Sums<SPAN_KEYS> &scores, uint32_t span, const KeyRange (&seen)[2])
{
    uint32_t first_key = span * SPAN_KEYS;

    if (first_key < seen[1].first || first_key + SPAN_KEYS > seen[0].end) {
        hide_unseen(scores, 0, first_key, seen[0]);
        hide_unseen(scores, 1, first_key, seen[1]);
    }
}

template <uint32_t SIZE> DEVICE uint32_t first_column()
{
    return block_columns(SIZE) < SIZE ? blockIdx.y * block_columns(SIZE) : 0;
}

template <DType TYPE, uint32_t SIZE>
DEVICE void add_values(Fold<block_columns(SIZE)> &fold, const Weights (&weights)[SPAN_PAGES],
                       const Tile<SIZE> *values)
{
    UNROLL
    for (uint32_t column = 0; column < block_columns(SIZE); column += COLUMNS_AT_ONCE) {
        fold.add(column, weigh_values<TYPE, COLUMNS_AT_ONCE>(weights, values,
                                                             first_column<SIZE>() + column));
    }
}

DEVICE void await_block_copies()
{
    commit_copies();
    await_copies<0>();
    __syncthreads();
}

template <DType TYPE, uint32_t SIZE> DEVICE void attend_task(const Attending &attend, Bundle task)
{
    auto &staging = *(Staging<SIZE> *)dynamic_shared();
    uint32_t warp_query = task.first_query + this_warp() * TILE_TOKENS;
    uint32_t own_query = warp_query + this_quad();
    bool has_queries = warp_query < task.end_query(attend);
    KeyRange seen[2] = {task.seen_by(attend, own_query), task.seen_by(attend, own_query + QUADS)};
    KeyRange wanted = {task.seen_by(attend, task.first_query).first,
                       task.seen_by(attend, task.first_query + BLOCK_QUERIES - 1).end};
    uint32_t span = wanted.first / SPAN_KEYS;
    OwnPage page = own_page(attend, task.run.page_table, task.kv_head, span, wanted);

    await_earlier_kernels();
    fetch_queries(staging.values[this_warp()], attend, task, warp_query);
    fetch_page(staging.keys[this_warp()], attend.kv, page, KEYS, wanted);
    await_block_copies();

    Queries<SIZE> queries(staging.values[this_warp()]);
    Fold<block_columns(SIZE)> fold;

    for (; span * SPAN_KEYS < wanted.end; span++) {
        Weights weights[SPAN_PAGES] = {};

        await_block_copies();
        fetch_page(staging.values[this_warp()], attend.kv, page, VALUES, wanted);
        page = own_page(attend, task.run.page_table, task.kv_head, span + 1, wanted);
        if (has_queries) {
            Sums<SPAN_KEYS> scores = score_keys<TYPE, SPAN_PAGES>(queries, staging.keys);

            cap_scores(scores, attend.cap);
            hide_unseen(scores, span, seen);
            fold.begin_span(weigh_span<TYPE>(weights, scores));
        }

        await_block_copies();
        if ((span + 1) * SPAN_KEYS < wanted.end) {
            fetch_page(staging.keys[this_warp()], attend.kv, page, KEYS, wanted);
        }
        if (has_queries) {
            add_values<TYPE>(fold, weights, staging.values);
        }
    }

    UNROLL
    for (uint32_t side = 0; side < 2; side++) {
        uint32_t query = own_query + side * QUADS;
        if (query < task.end_query(attend)) {
            fold.store(side, attend.output, task.token_of(attend, query),
                       task.head_of(attend, query) * SIZE + first_column<SIZE>());
        }
    }
}

/* A short run leaves some of its blocks without queries, but never the first. */
template <DType TYPE, uint32_t SIZE>
__global__ void __launch_bounds__(SPAN_THREADS, 1) attend_prefill(ARGUMENTS(PrefillLaunch) prefill)
{
    admit_next_kernel();

    Bundle task = bundle_of_block(prefill);
    if (task.first_query < task.end_query(prefill.attend)) {
        attend_task<TYPE, SIZE>(prefill.attend, task);
    }
}

} // namespace

cudaError_t launch_attend_prefill(const PrefillLaunch *prefill, Queue queue)
{
    uint32_t blocks = prefill->count * prefill->attend.query_heads;

    return with_kv_shape(prefill->attend.kv, [&](auto type, auto size) {
        dim3 grid(blocks, size.value / block_columns(size.value));

        return launch(attend_prefill<type.value, size.value>, grid, SPAN_THREADS, prefill, queue,
                      sizeof(Staging<size.value>));
    });
}
