/*
 * The arithmetic of 16 queries and one span of keys, on tensor cores. Prefill and decode share it
 * out differently among their warps, but every score and every sum is the same chain of products.
 *
 * A lane works for queries g and g + 8, which are called its two sides: see tensor_cores.cuh. A
 * block has a warp for each of the span's pages, which copies that page into shared memory.
 */
#pragma once

#include "kernels/cuda/device/attention/fold.cuh"
#include "kernels/cuda/device/tensor_cores.cuh"

constexpr uint32_t SPAN_PAGES = SPAN_KEYS / PAGE_TOKENS;
constexpr uint32_t SPAN_THREADS = SPAN_PAGES * WARP;
constexpr uint32_t STEP = 2 * PACK; /* The k of one product. */

static_assert(PAGE_TOKENS == STEP && TILE_TOKENS == STEP, "a page is one step, and one tile");

/*
 * A tile has 16 queries, keys or values. The spare pack puts 8 successive lines on different banks.
 */
template <uint32_t SIZE> struct Tile {
    static constexpr uint32_t PACKS = SIZE / PACK;
    uint4 lines[TILE_TOKENS][PACKS + 1];
};

/* Shares out a tile's packs among a warp's lanes, as `visit(line, pack)`. */
template <uint32_t SIZE, typename Visit> DEVICE void for_each_pack(Visit visit)
{
    constexpr uint32_t PACKS = Tile<SIZE>::PACKS;

    UNROLL
    for (uint32_t first = 0; first < TILE_TOKENS * PACKS; first += WARP) {
        visit((first + this_lane()) / PACKS, (first + this_lane()) % PACKS);
    }
}

/* The page that this warp copies. It holds no address, so making one need not wait for `number`. */
struct OwnPage {
    uint32_t number;
    uint32_t kv_head;
    uint32_t first_key;
};

/* For a page outside `wanted`, not even the page table is read. */
DEVICE OwnPage own_page(const Attending &attend, uint32_t page_table, uint32_t kv_head,
                        uint32_t span, KeyRange wanted)
{
    uint32_t first_key = span * SPAN_KEYS + this_warp() * PAGE_TOKENS;
    bool exists = wanted.meets_page(first_key);

    return {exists ? attend.pages[page_table + first_key / PAGE_TOKENS] : 0, kv_head, first_key};
}

enum PagePart {
    KEYS,
    VALUES
};

template <uint32_t SIZE>
DEVICE const uint4 *lines_of(const KvLayer &kv, const OwnPage &page, PagePart part)
{
    size_t line = key_line(&kv, page.number, page.kv_head) + (part == VALUES ? PAGE_TOKENS : 0);

    return (const uint4 *)kv.data + line * Tile<SIZE>::PACKS;
}

/*
 * Starts copying a page's keys or values. Lines outside `wanted` become zeros, because their
 * slots may hold NaN, which even a weight of zero would let through.
 */
template <uint32_t SIZE>
DEVICE void fetch_page(Tile<SIZE> &tile, const KvLayer &kv, const OwnPage &page, PagePart part,
                       KeyRange wanted)
{
    const uint4 *source = lines_of<SIZE>(kv, page, part);

    for_each_pack<SIZE>([&](uint32_t line, uint32_t pack) {
        copy_async(&tile.lines[line][pack], &source[line * Tile<SIZE>::PACKS + pack],
                   wanted.has(page.first_key + line));
    });
}

/* Starts copying a pack of a query. Queries past the end become zeros, as do a padding row's. */
template <uint32_t SIZE>
DEVICE void fetch_query(uint4 *line, uint32_t pack, const Attending &attend, const Bundle &bundle,
                        uint32_t query)
{
    bool exists = query < bundle.end_query(attend) && bundle.run.page_table != NO_PAGES;
    size_t index =
        (size_t)bundle.token_of(attend, query) * attend.query_heads + bundle.head_of(attend, query);

    copy_async(&line[pack],
               (const uint4 *)attend.narrow_queries + (exists ? index : 0) * Tile<SIZE>::PACKS +
                   pack,
               exists);
}

template <uint32_t SIZE> struct Queries {
    uint32_t steps[SIZE / STEP][4];

    DEVICE explicit Queries(const Tile<SIZE> &tile)
    {
        UNROLL
        for (uint32_t step = 0; step < SIZE / STEP; step++) {
            load_tiles(steps[step], &tile.lines[this_lane() % STEP][2 * step + this_lane() / STEP]);
        }
    }
};

/* A lane's share of 16 queries by `COLUMNS` keys or dimensions: neighbouring columns, in pairs. */
template <uint32_t COLUMNS> struct Sums {
    static constexpr uint32_t PAIRS = COLUMNS / PACK;
    float pairs[PAIRS][4] = {};

    DEVICE float &at(uint32_t side, uint32_t index)
    {
        return pairs[index / 2][2 * side + index % 2];
    }

    DEVICE float2 pair(uint32_t side, uint32_t index) const
    {
        return {pairs[index][size_t{2} * side], pairs[index][2 * side + 1]};
    }

    static DEVICE uint32_t column_of_pair(uint32_t index)
    {
        return index * PACK + 2 * place_in_quad();
    }
};

template <DType TYPE, uint32_t PAGES, uint32_t SIZE>
DEVICE Sums<PAGES * PAGE_TOKENS> score_keys(const Queries<SIZE> &queries, const Tile<SIZE> *keys)
{
    uint32_t line = this_lane() / STEP * PACK + this_lane() % PACK;
    uint32_t pack = this_lane() / PACK % 2;
    Sums<PAGES * PAGE_TOKENS> scores;

    UNROLL
    for (uint32_t step = 0; step < SIZE / STEP; step++) {
        UNROLL
        for (size_t page = 0; page < PAGES; page++) {
            uint32_t words[4];

            load_tiles(words, &keys[page].lines[line][2 * step + pack]);
            multiply_tiles<TYPE>(scores.pairs[2 * page], queries.steps[step], {words[0], words[1]});
            multiply_tiles<TYPE>(scores.pairs[2 * page + 1], queries.steps[step],
                                 {words[2], words[3]});
        }
    }
    return scores;
}

template <uint32_t COUNT> DEVICE void cap_scores(Sums<COUNT> &scores, float cap)
{
    if (cap == 0) {
        return;
    }

    UNROLL
    for (uint32_t index = 0; index < 4 * Sums<COUNT>::PAIRS; index++) {
        float &score = scores.pairs[index / 4][index % 4];
        score = capped(score, cap);
    }
}

template <uint32_t COUNT>
DEVICE void hide_unseen(Sums<COUNT> &scores, uint32_t side, uint32_t first_key, KeyRange seen)
{
    UNROLL
    for (uint32_t index = 0; index < 2 * Sums<COUNT>::PAIRS; index++) {
        if (!seen.has(first_key + Sums<COUNT>::column_of_pair(index / 2) + index % 2)) {
            scores.at(side, index) = -INFINITY;
        }
    }
}

template <uint32_t COUNT> DEVICE float largest_score(const Sums<COUNT> &scores, uint32_t side)
{
    float largest = NO_SCORE;

    UNROLL
    for (uint32_t index = 0; index < Sums<COUNT>::PAIRS; index++) {
        float2 pair = scores.pair(side, index);
        largest = fmaxf(largest, fmaxf(pair.x, pair.y));
    }
    return across_lanes<QUAD>(largest, Larger{});
}

/* As narrow_pair, but in one instruction. */
template <DType TYPE> DEVICE uint32_t narrow_both(float low, float high)
{
    if constexpr (TYPE == DTYPE_BF16) {
        __nv_bfloat162_raw pair = __floats2bfloat162_rn(low, high);
        return pair.x | (uint32_t)pair.y << 16;
    } else {
        static_assert(TYPE == DTYPE_F16);
        __half2_raw pair = __floats2half2_rn(low, high);
        return pair.x | (uint32_t)pair.y << 16;
    }
}

/* A lane's share of the softmax's numerators for one page, as a left operand. */
struct alignas(16) Weights {
    uint32_t words[4];
};

template <DType TYPE, uint32_t COUNT>
DEVICE Weights weigh_page(const Sums<COUNT> &scores, uint32_t page, const float (&largest)[2])
{
    Weights weights;

    UNROLL
    for (uint32_t word = 0; word < 4; word++) {
        uint32_t side = word % 2;
        float2 pair = scores.pair(side, 2 * page + word / 2);

        weights.words[word] =
            narrow_both<TYPE>(fast_exp2(pair.x - largest[side]), fast_exp2(pair.y - largest[side]));
    }
    return weights;
}

/* Each array has an entry for each of the lane's two queries. */
struct Softmax {
    float largest[2] = {NO_SCORE, NO_SCORE};
    float totals[2] = {};
};

/* A product with ones adds up the weights as they were rounded, and needs no shuffle. */
template <DType TYPE> DEVICE void total_weights(Softmax &span, const Weights (&weights)[SPAN_PAGES])
{
    uint32_t ones = dtype_traits(TYPE).bits_of_one * 0x10001;
    float totals[4] = {};

    UNROLL
    for (const Weights &page : weights) {
        multiply_tiles<TYPE>(totals, page.words, {ones, ones});
    }
    span.totals[0] = totals[0];
    span.totals[1] = totals[2];
}

template <DType TYPE, uint32_t COLUMNS, uint32_t SIZE>
DEVICE Sums<COLUMNS> weigh_values(const Weights (&weights)[SPAN_PAGES], const Tile<SIZE> *values,
                                  uint32_t first_column)
{
    uint32_t line = this_lane() % STEP;
    uint32_t pack = first_column / PACK + this_lane() / STEP;
    Sums<COLUMNS> sums;

    UNROLL
    for (uint32_t page = 0; page < SPAN_PAGES; page++) {
        UNROLL
        for (uint32_t pair = 0; pair < Sums<COLUMNS>::PAIRS; pair += 2) {
            uint32_t words[4];

            load_tiles_transposed(words, &values[page].lines[line][pack + pair]);
            multiply_tiles<TYPE>(sums.pairs[pair], weights[page].words, {words[0], words[1]});
            multiply_tiles<TYPE>(sums.pairs[pair + 1], weights[page].words, {words[2], words[3]});
        }
    }
    return sums;
}

/* The folded result of the spans so far, for `COLUMNS` dimensions. */
template <uint32_t COLUMNS> class Fold
{
  public:
    DEVICE void begin_span(const Softmax &span)
    {
        UNROLL
        for (uint32_t side = 0; side < 2; side++) {
            shares[side] = shares_of(softmax.largest[side], span.largest[side]);
            softmax.largest[side] = fmaxf(softmax.largest[side], span.largest[side]);
            softmax.totals[side] = shares[side].mix(softmax.totals[side], span.totals[side]);
        }
    }

    /* After begin_span, call this exactly once for every column. */
    template <uint32_t COUNT> DEVICE void add(uint32_t first_column, const Sums<COUNT> &span)
    {
        UNROLL
        for (uint32_t index = 0; index < 4 * Sums<COUNT>::PAIRS; index++) {
            float &sum = sums.pairs[first_column / PACK + index / 4][index % 4];
            sum = shares[index % 4 / 2].mix(sum, span.pairs[index / 4][index % 4]);
        }
    }

    /* These heads are whole packs, so the output's lines have no padding. */
    DEVICE void store(uint32_t side, const Activations &output, size_t row, uint32_t column) const
    {
        size_t first_pair = (row * output.width + column) / 2 + place_in_quad();

        if (output.values != nullptr) {
            store_means(side, (float2 *)output.values + first_pair, make_float2);
        }
        static_assert(DTYPE_COUNT == 3, "a new narrow type needs a branch here");
        if (output.narrow != nullptr && output.narrow_dtype == DTYPE_BF16) {
            store_means(side, (uint32_t *)output.narrow + first_pair, narrow_both<DTYPE_BF16>);
        } else if (output.narrow != nullptr) {
            store_means(side, (uint32_t *)output.narrow + first_pair, narrow_both<DTYPE_F16>);
        }
    }

  private:
    Softmax softmax;
    Shares shares[2] = {};
    Sums<COLUMNS> sums;

    template <typename Pair, typename Join>
    DEVICE void store_means(uint32_t side, Pair *pairs, Join join) const
    {
        UNROLL
        for (uint32_t index = 0; index < Sums<COLUMNS>::PAIRS; index++) {
            float2 pair = sums.pair(side, index);

            pairs[size_t{QUAD} * index] = join(weighted_mean(pair.x, softmax.totals[side]),
                                               weighted_mean(pair.y, softmax.totals[side]));
        }
    }
};

/* Calls `function` with the pool's type and head size as constants. It needs suits_tensor_cores. */
template <typename Function> cudaError_t with_kv_shape(const KvLayer &kv, Function function)
{
    auto with_size = [&](auto type) {
        if (kv.head_size == 64) {
            return function(type, std::integral_constant<uint32_t, 64>{});
        }
        if (kv.head_size == 96) {
            return function(type, std::integral_constant<uint32_t, 96>{});
        }
        if (kv.head_size == 128) {
            return function(type, std::integral_constant<uint32_t, 128>{});
        }
        return function(type, std::integral_constant<uint32_t, 256>{});
    };

    return launch_in_narrow_type(kv.dtype, with_size);
}
