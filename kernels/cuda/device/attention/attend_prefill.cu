/*
 * Attention for runs of tokens. A block takes queries of one KV head, one or two tiles of 16 for
 * each warp, and goes through their spans in order. The values arrive under the scores, and the
 * next keys under the values.
 *
 * With two tiles, 256 queries share each key and value that the block fetches. The registers hold
 * the scores of only one tile, so a warp takes its tiles in turn.
 *
 * The sums for a head of 256 would not fit the registers, so two blocks each take half of them.
 */
#include "kernels/cuda/device/attention/span.cuh"

namespace
{

constexpr uint32_t COLUMNS_AT_ONCE = 32; /* Four chains of products, in 16 registers. */

HOST_AND_DEVICE constexpr uint32_t block_queries(uint32_t tiles)
{
    return tiles * SPAN_PAGES * TILE_TOKENS;
}

/* The blocks that the longest run needs for each query head. */
HOST_AND_DEVICE constexpr uint32_t blocks_per_head(uint32_t tiles)
{
    return pieces(RUN_TOKENS, block_queries(tiles));
}

HOST_AND_DEVICE constexpr uint32_t block_columns(uint32_t head_size)
{
    return head_size < 128 ? head_size : 128;
}

template <uint32_t SIZE, uint32_t TILES> struct Staging {
    Tile<SIZE> keys[SPAN_PAGES];

    /* A warp's only tile of queries moves on to its registers, so the values may overwrite it. */
    static constexpr uint32_t FIRST_QUERIES = TILES == 1 ? 0 : SPAN_PAGES;
    Tile<SIZE> values_and_queries[FIRST_QUERIES + SPAN_PAGES * TILES];

    Softmax folded[TILES][SPAN_THREADS]; /* Each thread's own, for which it has no registers. */

    DEVICE Tile<SIZE> *values()
    {
        return values_and_queries;
    }

    DEVICE Tile<SIZE> *queries()
    {
        return values_and_queries + FIRST_QUERIES;
    }
};

static_assert(sizeof(Staging<256, 1>) <= SHARED_FOR_256, "the host knows what a card must have");

/* What a tile's scores of a span leave for its values. */
struct Weighing {
    Weights weights[SPAN_PAGES];
    Shares shares[2];
};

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

template <DType TYPE, uint32_t SIZE, uint32_t TILES> class PrefillingBlock
{
  public:
    DEVICE PrefillingBlock(const Attending &attending, const Bundle &queries)
        : attend(attending), bundle(queries), staging(*(Staging<SIZE, TILES> *)dynamic_shared())
    {
        for (auto &of_tile : staging.folded) {
            of_tile[threadIdx.x] = {};
        }
    }

    DEVICE void attend_all()
    {
        KeyRange first = bundle.seen_by(attend, bundle.first_query);
        KeyRange last = bundle.seen_by(attend, bundle.first_query + block_queries(TILES) - 1);
        KeyRange wanted = {first.first, last.end};
        KeyRange common = {last.first, first.end};
        uint32_t span = wanted.first / SPAN_KEYS;
        OwnPage page = own_page(attend, bundle.run.page_table, bundle.kv_head, span, wanted);

        await_earlier_kernels();
        fetch_queries<SPAN_PAGES * TILES>(staging.queries(), attend, bundle);
        fetch_page<TYPE>(staging.keys[this_warp()], attend.kv, page, KEYS, wanted);
        commit_copies();
        await_copies<0>();
        __syncthreads();

        const Tile<SIZE> *own_tiles = staging.queries() + this_warp() * TILES;
        Queries queries{own_tiles[0]};

        for (; span * SPAN_KEYS < wanted.end; span++) {
            Weighing weighing = {};

            commit_copies();
            await_pages<TYPE, 0>(staging.keys[this_warp()], attend.kv);
            fetch_page<TYPE>(staging.values()[this_warp()], attend.kv, page, VALUES, wanted);
            page = own_page(attend, bundle.run.page_table, bundle.kv_head, span + 1, wanted);
            if (has_queries(0)) {
                weighing = weigh_tile(0, queries, span, common);
            }

            commit_copies();
            await_pages<TYPE, 0>(staging.values()[this_warp()], attend.kv);
            if constexpr (TILES == 2) {
                if (has_queries(0)) {
                    add_values(folds[0], weighing);
                }
                if (has_queries(1)) {
                    weighing = weigh_tile(1, Queries{own_tiles[1]}, span, common);
                }
                __syncthreads(); /* After this, no warp needs the keys. */
            }
            if ((span + 1) * SPAN_KEYS < wanted.end) {
                fetch_page<TYPE>(staging.keys[this_warp()], attend.kv, page, KEYS, wanted);
            }
            if (has_queries(TILES - 1)) {
                add_values(folds[TILES - 1], weighing);
            }
        }
        store_outputs();
    }

  private:
    using Queries = std::conditional_t<TILES == 1, HeldQueries<SIZE>, SharedQueries<SIZE>>;
    static constexpr uint32_t COLUMNS = block_columns(SIZE);

    const Attending &attend;
    Bundle bundle;
    Staging<SIZE, TILES> &staging;
    Fold<COLUMNS> folds[TILES];

    DEVICE uint32_t first_of_tile(uint32_t tile) const
    {
        return bundle.first_query + (this_warp() * TILES + tile) * TILE_TOKENS;
    }

    DEVICE bool has_queries(uint32_t tile) const
    {
        return first_of_tile(tile) < bundle.end_query(attend);
    }

    DEVICE uint32_t own_query(uint32_t tile, uint32_t side) const
    {
        return first_of_tile(tile) + side * QUADS + this_quad();
    }

    static DEVICE uint32_t first_column()
    {
        return COLUMNS < SIZE ? blockIdx.y * COLUMNS : 0;
    }

    /* Most spans lie within `common`, the keys that every query sees, and have none to hide. */
    DEVICE Weighing weigh_tile(uint32_t tile, const Queries &queries, uint32_t span,
                               KeyRange common)
    {
        Sums<SPAN_KEYS> scores = score_keys<TYPE, SPAN_PAGES>(queries, staging.keys);
        uint32_t first_key = span * SPAN_KEYS;
        Weighing weighing;

        cap_scores(scores, attend.cap);
        if (first_key < common.first || first_key + SPAN_KEYS > common.end) {
            hide_unseen(scores, 0, first_key, bundle.seen_by(attend, own_query(tile, 0)));
            hide_unseen(scores, 1, first_key, bundle.seen_by(attend, own_query(tile, 1)));
        }
        fold_softmax(staging.folded[tile][threadIdx.x], weigh_span<TYPE>(weighing.weights, scores),
                     weighing.shares);
        return weighing;
    }

    /*
     * The condition is always true, which the compiler cannot know. Without a branch between the
     * groups of columns, it starts them all before it folds any, and spills registers.
     */
    DEVICE void add_values(Fold<COLUMNS> &fold, const Weighing &weighing) const
    {
        UNROLL
        for (uint32_t column = 0; column < COLUMNS; column += COLUMNS_AT_ONCE) {
            if (column < attend.kv.head_size) {
                fold.add(weighing.shares, column,
                         weigh_values<TYPE, COLUMNS_AT_ONCE>(weighing.weights, staging.values(),
                                                             first_column() + column));
            }
        }
    }

    DEVICE void store_outputs() const
    {
        UNROLL
        for (uint32_t index = 0; index < 2 * TILES; index++) {
            uint32_t query = own_query(index / 2, index % 2);

            if (query < bundle.end_query(attend)) {
                folds[index / 2].template store<SIZE>(
                    index % 2, staging.folded[index / 2][threadIdx.x], attend,
                    bundle.place_of(attend, query), first_column());
            }
        }
    }
};

/*
 * The last queries have the most keys, so they start first. A short run leaves some of its blocks
 * without queries, but never the first.
 */
template <DType TYPE, uint32_t SIZE, uint32_t TILES>
__global__ void __launch_bounds__(SPAN_THREADS, 1) attend_prefill(ARGUMENTS(PrefillLaunch) prefill)
{
    admit_next_kernel();

    const Attending &attend = prefill.attend;
    uint32_t index = gridDim.x - 1 - blockIdx.x;
    uint32_t of_run = attend.query_heads * blocks_per_head(TILES);
    Bundle bundle = {prefill.runs[index / of_run], index % attend.kv.head_count,
                     index % of_run / attend.kv.head_count * block_queries(TILES)};

    if (bundle.first_query < bundle.end_query(attend)) {
        PrefillingBlock<TYPE, SIZE, TILES>(attend, bundle).attend_all();
    }
}

template <DType TYPE, uint32_t SIZE, uint32_t TILES>
cudaError_t launch_with_tiles(const PrefillLaunch *prefill, Queue queue)
{
    dim3 grid(prefill->count * prefill->attend.query_heads * blocks_per_head(TILES),
              SIZE / block_columns(SIZE));

    return launch(attend_prefill<TYPE, SIZE, TILES>, grid, SPAN_THREADS, prefill, queue,
                  sizeof(Staging<SIZE, TILES>));
}

/* Two tiles halve the blocks. That is a loss if all ran at once anyway, or if runs are short. */
bool has_queries_for_two_tiles(const PrefillLaunch *prefill, Queue queue)
{
    size_t queries = (size_t)prefill->token_count * prefill->attend.query_heads;
    size_t fewest_blocks = max(queue.processors, prefill->count * prefill->attend.kv.head_count);

    return queries > fewest_blocks * block_queries(1);
}

} // namespace

cudaError_t launch_attend_prefill(const PrefillLaunch *prefill, Queue queue)
{
    return with_kv_shape(prefill->attend.kv, [&](auto type, auto size) {
        constexpr uint32_t SIZE = decltype(size)::value;

        if constexpr (block_columns(SIZE) == SIZE) {
            if (sizeof(Staging<SIZE, 2>) <= queue.most_shared &&
                has_queries_for_two_tiles(prefill, queue)) {
                return launch_with_tiles<type.value, SIZE, 2>(prefill, queue);
            }
        }
        return launch_with_tiles<type.value, SIZE, 1>(prefill, queue);
    });
}
