/*
 * The arithmetic of 16 queries and one span of keys, on tensor cores. Prefill and decode share it
 * out differently among their warps, but every score and every sum is the same chain of products.
 *
 * A lane works for queries g and g + 8, which are called its two sides: see tensor_cores.cuh. A
 * block has a warp for each of the span's pages, which copies that page into shared memory.
 */
#pragma once

#include <numeric>

#include "kernels/cuda/device/attention/fold.cuh"
#include "kernels/cuda/device/attention/fp8.cuh"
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
    static constexpr uint32_t LINE_LANES = std::gcd(PACKS, WARP); /* The lanes that copy a line. */
    uint4 lines[TILE_TOKENS][PACKS + 1];
};

/* A KeyRange, counted from a lane's first key. The lane then tests only constants against it. */
struct Distances {
    int first;
    int end;

    DEVICE bool has(uint32_t distance) const
    {
        return (int)distance >= first && (int)distance < end;
    }
};

DEVICE Distances distances_from(uint32_t key, KeyRange range)
{
    return {(int)(range.first - key), (int)(range.end - key)};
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

template <uint32_t SIZE>
DEVICE void fetch_lines(Tile<SIZE> &tile, const char *part, uint32_t first_key, KeyRange wanted)
{
    /* A lane's packs lie at constant distances from its first, so they need no registers. */
    constexpr uint32_t PACKS = Tile<SIZE>::PACKS;
    constexpr uint32_t LINE_LANES = Tile<SIZE>::LINE_LANES;
    uint32_t own_line = this_lane() / LINE_LANES;
    uint32_t own_pack = this_lane() % LINE_LANES;
    uint4 *target = &tile.lines[own_line][own_pack];
    const uint4 *source = (const uint4 *)part + (own_line * PACKS + own_pack);
    Distances lines = distances_from(first_key + own_line, wanted);

    UNROLL
    for (uint32_t line = 0; line < PAGE_TOKENS; line += WARP / LINE_LANES) {
        UNROLL
        for (uint32_t pack = 0; pack < PACKS; pack += LINE_LANES) {
            copy_async(&target[line * (PACKS + 1) + pack], &source[line * PACKS + pack],
                       lines.has(line));
        }
    }
}

/*
 * FP8 codes are widened in place. A lane has every second pack of one token's codes, and copies
 * each to the first of the two packs that it will fill. The token's scale goes to the lane's first
 * gap, with those of seven others. So no lane needs what another has copied.
 */
template <uint32_t SIZE> struct OwnCodes {
    static constexpr uint32_t LANES = WARP / PAGE_TOKENS; /* The lanes that share a token. */
    static constexpr uint32_t COUNT = SIZE / PACK_CODES / LANES;

    uint32_t token = this_lane() % PAGE_TOKENS;
    uint4 *packs;

    DEVICE explicit OwnCodes(Tile<SIZE> &tile)
        : packs(&tile.lines[token][size_t{2} * (this_lane() / PAGE_TOKENS)])
    {
    }

    DEVICE void fetch(const char *part, bool exists) const
    {
        copy_async(packs + 1, part + scale_offset(SIZE, token / PACK * PACK), exists);

        UNROLL
        for (size_t index = 0; index < COUNT; index++) {
            copy_async(packs + index * 2 * LANES, (const uint4 *)part + this_lane() + index * WARP,
                       exists);
        }
    }

    DEVICE void widen() const
    {
        uint16_t scale;

        memcpy(&scale, (const char *)(packs + 1) + token % PACK * sizeof scale, sizeof scale);

        UNROLL
        for (size_t index = 0; index < COUNT; index++) {
            uint4 *pair = packs + index * 2 * LANES;
            uint4 codes = pair[0];

            pair[0] = widen_pack(codes.x, codes.y, scale);
            pair[1] = widen_pack(codes.z, codes.w, scale);
        }
    }
};

/* FP8 widens to f16, so the kernels for bf16 have no code for it. */
template <DType TYPE> DEVICE bool has_codes(const LayerPages &kv)
{
    return TYPE == DTYPE_F16 && kv.is_fp8;
}

/*
 * Starts copying a page's keys or values. Lines outside `wanted` become zeros, because their slots
 * may hold NaN, which even a weight of zero would let through.
 */
template <DType TYPE, uint32_t SIZE>
DEVICE void fetch_page(Tile<SIZE> &tile, const LayerPages &kv, const OwnPage &page, PagePart part,
                       KeyRange wanted)
{
    const char *source = kv_part(&kv, page.number, page.kv_head, part);

    if (has_codes<TYPE>(kv)) {
        OwnCodes<SIZE> codes(tile);
        codes.fetch(source, wanted.has(page.first_key + codes.token));
    } else {
        fetch_lines(tile, source, page.first_key, wanted);
    }
}

/*
 * Waits for the copies of fetch_page, and of all else but the newest `PENDING` groups. Then every
 * warp's page is ready for the whole block. Call this exactly once for each fetch.
 */
template <DType TYPE, int PENDING, uint32_t SIZE>
DEVICE void await_pages(Tile<SIZE> &own_tile, const LayerPages &kv)
{
    await_copies<PENDING>();
    if (has_codes<TYPE>(kv)) {
        OwnCodes<SIZE>(own_tile).widen();
    }
    __syncthreads();
}

/*
 * The whole block starts copying `COUNT` tiles of a bundle's queries. Those past the end become
 * zeros, as do those of a row that only pads a bucket.
 */
template <uint32_t COUNT, uint32_t SIZE>
DEVICE void fetch_queries(Tile<SIZE> *tiles, const Attending &attend, const Bundle &bundle)
{
    constexpr uint32_t PACKS = Tile<SIZE>::PACKS;

    for (uint32_t index = threadIdx.x; index < COUNT * TILE_TOKENS * PACKS; index += SPAN_THREADS) {
        uint32_t line = index / PACKS;
        uint32_t query = bundle.first_query + line;
        bool exists = query < bundle.end_query(attend) && bundle.run.page_table != NO_PAGES;
        size_t head = (size_t)bundle.token_of(attend, query) * attend.query_heads +
                      bundle.head_of(attend, query);

        copy_async(&tiles[line / TILE_TOKENS].lines[line % TILE_TOKENS][index % PACKS],
                   (const uint4 *)attend.narrow_queries +
                       (exists ? head * PACKS + index % PACKS : 0),
                   exists);
    }
}

/* A lane's share of the left operand of one product. */
struct alignas(16) Operand {
    uint32_t words[4];
};

/* Queries that stay in shared memory, and are loaded a step at a time. */
template <uint32_t SIZE> struct SharedQueries {
    const Tile<SIZE> &tile;

    DEVICE Operand at(uint32_t step) const
    {
        Operand operand;

        load_tiles(operand.words, &tile.lines[this_lane() % STEP][2 * step + this_lane() / STEP]);
        return operand;
    }
};

/* Queries that are loaded once, into registers. */
template <uint32_t SIZE> struct HeldQueries {
    Operand steps[SIZE / STEP];

    DEVICE explicit HeldQueries(const Tile<SIZE> &tile)
    {
        UNROLL
        for (uint32_t step = 0; step < SIZE / STEP; step++) {
            steps[step] = SharedQueries<SIZE>{tile}.at(step);
        }
    }

    DEVICE Operand at(uint32_t step) const
    {
        return steps[step];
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

template <DType TYPE, uint32_t PAGES, typename Queries, uint32_t SIZE>
DEVICE Sums<PAGES * PAGE_TOKENS> score_keys(const Queries &queries, const Tile<SIZE> *keys)
{
    uint32_t line = this_lane() / STEP * PACK + this_lane() % PACK;
    uint32_t pack = this_lane() / PACK % 2;
    Sums<PAGES * PAGE_TOKENS> scores;

    UNROLL
    for (uint32_t step = 0; step < SIZE / STEP; step++) {
        Operand left = queries.at(step);

        UNROLL
        for (size_t page = 0; page < PAGES; page++) {
            uint32_t words[4];

            load_tiles(words, &keys[page].lines[line][2 * step + pack]);
            multiply_tiles<TYPE>(scores.pairs[2 * page], left.words, {words[0], words[1]});
            multiply_tiles<TYPE>(scores.pairs[2 * page + 1], left.words, {words[2], words[3]});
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
    Distances columns = distances_from(first_key + Sums<COUNT>::column_of_pair(0), seen);

    UNROLL
    for (uint32_t index = 0; index < 2 * Sums<COUNT>::PAIRS; index++) {
        if (!columns.has(index / 2 * PACK + index % 2)) {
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

/* A lane's share of the softmax's numerators for one page. */
using Weights = Operand;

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
struct alignas(16) Softmax {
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

/* Folds a span's softmax into that of the spans so far, and gives the shares for their sums. */
DEVICE void fold_softmax(Softmax &folded, const Softmax &span, Shares (&shares)[2])
{
    UNROLL
    for (uint32_t side = 0; side < 2; side++) {
        shares[side] = shares_of(folded.largest[side], span.largest[side]);
        folded.largest[side] = fmaxf(folded.largest[side], span.largest[side]);
        folded.totals[side] = shares[side].mix(folded.totals[side], span.totals[side]);
    }
}

/* The folded sums of the spans so far, for `COLUMNS` dimensions. */
template <uint32_t COLUMNS> class Fold
{
  public:
    /* For each span, call this exactly once for every column. */
    template <uint32_t COUNT>
    DEVICE void add(const Shares (&shares)[2], uint32_t first_column, const Sums<COUNT> &span)
    {
        UNROLL
        for (uint32_t index = 0; index < 4 * Sums<COUNT>::PAIRS; index++) {
            float &sum = sums.pairs[first_column / PACK + index / 4][index % 4];
            sum = shares[index % 4 / 2].mix(sum, span.pairs[index / 4][index % 4]);
        }
    }

    /* These heads are whole packs, so the output's lines have no padding. */
    template <uint32_t SIZE>
    DEVICE void store(uint32_t side, const Softmax &folded, const Attending &attend,
                      QueryPlace place, uint32_t first_column) const
    {
        const Activations &output = attend.output;
        float total = total_with_sink(attend, place, folded.largest[side], folded.totals[side]);
        uint32_t column = place.head * SIZE + first_column;
        size_t first_pair = ((size_t)place.token * output.width + column) / 2 + place_in_quad();

        if (output.values != nullptr) {
            store_means(side, total, (float2 *)output.values + first_pair, make_float2);
        }
        static_assert(DTYPE_COUNT == 3, "a new narrow type needs a branch here");
        if (output.narrow != nullptr && output.narrow_dtype == DTYPE_BF16) {
            store_means(side, total, (uint32_t *)output.narrow + first_pair,
                        narrow_both<DTYPE_BF16>);
        } else if (output.narrow != nullptr) {
            store_means(side, total, (uint32_t *)output.narrow + first_pair,
                        narrow_both<DTYPE_F16>);
        }
    }

  private:
    Sums<COLUMNS> sums;

    template <typename Pair, typename Join>
    DEVICE void store_means(uint32_t side, float total, Pair *pairs, Join join) const
    {
        UNROLL
        for (uint32_t index = 0; index < Sums<COLUMNS>::PAIRS; index++) {
            float2 pair = sums.pair(side, index);

            pairs[size_t{QUAD} * index] =
                join(weighted_mean(pair.x, total), weighted_mean(pair.y, total));
        }
    }
};

/* Calls `function` with the pool's type and head size as constants. The size is at most 256. */
template <typename Function> cudaError_t with_kv_shape(const LayerPages &kv, Function function)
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
