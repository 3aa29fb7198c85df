/*
 * Attention for short rows: one token, or one with a draft. A block goes through its stretch of the
 * list of spans. Each warp scores one page of a span, and then weighs 16 dimensions of all its
 * values, or an eighth of a head above 128.
 *
 * If the stretch has all of a tile's spans, the block folds them and writes the output. Otherwise
 * it leaves each span's result for fold_spans.cu.
 *
 * Keys and values have a buffer each, which is refilled as soon as it has been used, and the span
 * after those is on its way to L2. That keeps up to 128 KiB in flight with 76 KiB of shared memory.
 * With heads of 512 only one buffer fits, and keys and values take turns in it.
 */
#include <algorithm>

#include "kernels/cuda/device/attention/span.cuh"
#include "kernels/cuda/device/attention/span_list.cuh"

namespace
{

template <uint32_t SIZE> struct Staging {
    static constexpr bool TAKES_TURNS = SIZE > 256;
    static constexpr uint32_t FIRST_VALUES = TAKES_TURNS ? 0 : SPAN_PAGES;

    Tile<SIZE> keys_and_values[FIRST_VALUES + SPAN_PAGES];
    Tile<SIZE> queries;

    /* What the warps tell each other about their pages. */
    Weights weights[SPAN_PAGES][WARP];
    float2 largest[SPAN_PAGES][QUADS];

    DEVICE Tile<SIZE> *keys()
    {
        return keys_and_values;
    }

    DEVICE Tile<SIZE> *values()
    {
        return keys_and_values + FIRST_VALUES;
    }
};

static_assert(sizeof(Staging<256>) <= SHARED_FOR_256 && sizeof(Staging<512>) < SHARED_FOR_512,
              "the host knows what a card must have");

/* An entry of the list, and where its keys are. */
struct Span {
    Entry entry;
    KeyRange keys;
    OwnPage page;
};

template <DType TYPE, uint32_t SIZE> class DecodingBlock
{
  public:
    DEVICE DecodingBlock(const DecodeLaunch &launch, uint32_t first_index, uint32_t end_index)
        : decode(launch), attend(launch.attend), staging(*(Staging<SIZE> *)dynamic_shared()),
          first(first_index), end(end_index)
    {
    }

    DEVICE void attend_from(const Entry &entry)
    {
        Span span = span_of(entry);
        Span next = span_after(span);

        start_copies(span, next);
        while (span.entry.index < end) {
            await_pages<TYPE, PENDING>(staging.keys()[this_warp()], attend.kv);
            Sums<PAGE_TOKENS> scores = score_own_page(span);
            __syncthreads();

            TAKES_TURNS ? fetch_values(span) : fetch_keys(next);
            Softmax softmax = weigh_own_page(scores);
            await_pages<TYPE, PENDING>(staging.values()[this_warp()], attend.kv);
            if (this_warp() < SIZE / COLUMNS) {
                weigh_own_columns(span, softmax);
            }
            __syncthreads();

            TAKES_TURNS ? fetch_keys(next) : fetch_values(next);
            span = next;
            next = span_after(span);
            prefetch(next);
        }
    }

  private:
    static constexpr bool TAKES_TURNS = Staging<SIZE>::TAKES_TURNS;

    /* With two buffers, each wait leaves the other's copies pending: keys with queries, or values.
     */
    static constexpr int PENDING = TAKES_TURNS ? 0 : 1;

    /* The columns of one warp. */
    static constexpr uint32_t COLUMNS = std::max(SIZE / SPAN_PAGES, STEP);

    using Queries = std::conditional_t<TAKES_TURNS, SharedQueries<SIZE>, HeldQueries<SIZE>>;

    const DecodeLaunch &decode;
    const Attending &attend;
    Staging<SIZE> &staging;
    uint32_t first;
    uint32_t end;
    Softmax folded;
    Fold<COLUMNS> fold;

    /*
     * A row that only pads a bucket has no keys. It sees one key of zeros, and its output is zero.
     */
    DEVICE KeyRange stored_keys(const Entry &entry) const
    {
        bool has_keys = entry.index < end && entry.tile.run.page_table != NO_PAGES;

        return has_keys ? keys_of_row(attend, entry.tile.run) : KeyRange{};
    }

    DEVICE Span span_of(const Entry &entry) const
    {
        KeyRange keys = stored_keys(entry);
        uint32_t span = keys.first / SPAN_KEYS + entry.offset;

        return {entry, keys,
                own_page(attend, entry.tile.run.page_table, entry.tile.kv_head, span, keys)};
    }

    DEVICE Span span_after(const Span &span) const
    {
        return span_of(entry_after(decode, span.entry));
    }

    DEVICE void prefetch(const Span &span) const
    {
        if (this_lane() == 0 && span.keys.meets_page(span.page.first_key)) {
            prefetch_to_l2(kv_part(&attend.kv, span.page.number, span.page.kv_head, KEYS),
                           2 * attend.kv.part_size);
        }
    }

    DEVICE void fetch_keys(const Span &span) const
    {
        if (span.entry.index < end) {
            fetch_page<TYPE>(staging.keys()[this_warp()], attend.kv, span.page, KEYS, span.keys);
            if (span.entry.offset == 0) {
                fetch_queries<1>(&staging.queries, attend, span.entry.tile);
            }
        }
        commit_copies();
    }

    DEVICE void fetch_values(const Span &span) const
    {
        if (span.entry.index < end) {
            fetch_page<TYPE>(staging.values()[this_warp()], attend.kv, span.page, VALUES,
                             span.keys);
        }
        commit_copies();
    }

    DEVICE void fill_buffers(const Span &span) const
    {
        fetch_page<TYPE>(staging.keys()[this_warp()], attend.kv, span.page, KEYS, span.keys);
        if (!TAKES_TURNS) {
            fetch_page<TYPE>(staging.values()[this_warp()], attend.kv, span.page, VALUES,
                             span.keys);
        }
    }

    /* Only the queries, and the pages that this pass stores to, must wait for earlier kernels. */
    DEVICE void start_copies(const Span &span, const Span &next) const
    {
        bool is_old = span.page.first_key + PAGE_TOKENS <= span.entry.tile.run.position;

        if (decode.follows_prefill) {
            await_earlier_kernels();
        }
        if (is_old) {
            fill_buffers(span);
        }
        if (!is_old || TAKES_TURNS) {
            prefetch(span);
        }
        prefetch(next);
        if (!TAKES_TURNS) {
            prefetch(span_after(next));
        }

        await_earlier_kernels();
        fetch_queries<1>(&staging.queries, attend, span.entry.tile);
        if (!is_old) {
            fill_buffers(span);
        }
        commit_copies();
        commit_copies();
    }

    static DEVICE uint32_t own_query(const Span &span, uint32_t side)
    {
        return span.entry.tile.first_query + side * QUADS + this_quad();
    }

    DEVICE Sums<PAGE_TOKENS> score_own_page(const Span &span) const
    {
        Sums<PAGE_TOKENS> scores =
            score_keys<TYPE, 1>(Queries{staging.queries}, &staging.keys()[this_warp()]);

        cap_scores(scores, attend.cap);

        UNROLL
        for (uint32_t side = 0; side < 2; side++) {
            hide_unseen(scores, side, span.page.first_key,
                        span.entry.tile.seen_by(attend, own_query(span, side)));
        }

        float2 largest = {largest_score(scores, 0), largest_score(scores, 1)};
        if (place_in_quad() == 0) {
            staging.largest[this_warp()][this_quad()] = largest;
        }
        return scores;
    }

    /* Gives the span's largest scores. */
    DEVICE Softmax weigh_own_page(const Sums<PAGE_TOKENS> &scores) const
    {
        Softmax softmax;

        UNROLL
        for (const auto &of_page : staging.largest) {
            softmax.largest[0] = fmaxf(softmax.largest[0], of_page[this_quad()].x);
            softmax.largest[1] = fmaxf(softmax.largest[1], of_page[this_quad()].y);
        }
        staging.weights[this_warp()][this_lane()] = weigh_page<TYPE>(scores, 0, softmax.largest);
        return softmax;
    }

    DEVICE void weigh_own_columns(const Span &span, Softmax softmax)
    {
        uint32_t first_of_tile = span.entry.index - span.entry.offset;
        Weights weights[SPAN_PAGES];

        UNROLL
        for (uint32_t page = 0; page < SPAN_PAGES; page++) {
            weights[page] = staging.weights[page][this_lane()];
        }
        total_weights<TYPE>(softmax, weights);
        Sums<COLUMNS> sums =
            weigh_values<TYPE, COLUMNS>(weights, staging.values(), this_warp() * COLUMNS);

        if (first_of_tile >= first && first_of_tile + span.entry.span_count <= end) {
            fold_span(span, softmax, sums);
        } else {
            leave_span(span, softmax, sums);
        }
    }

    DEVICE void fold_span(const Span &span, const Softmax &softmax, const Sums<COLUMNS> &sums)
    {
        Shares shares[2];

        fold_softmax(folded, softmax, shares);
        fold.add(shares, 0, sums);
        if (span.entry.offset + 1 < span.entry.span_count) {
            return;
        }

        UNROLL
        for (uint32_t side = 0; side < 2; side++) {
            const Bundle &tile = span.entry.tile;
            uint32_t query = own_query(span, side);

            if (query < tile.end_query(attend)) {
                fold.template store<SIZE>(side, folded, attend, tile.place_of(attend, query),
                                          this_warp() * COLUMNS);
            }
        }
        folded = {};
        fold = {};
    }

    DEVICE void leave_span(const Span &span, const Softmax &softmax,
                           const Sums<COLUMNS> &sums) const
    {
        UNROLL
        for (uint32_t side = 0; side < 2; side++) {
            uint32_t query = own_query(span, side);
            if (query >= span.entry.tile.end_query(attend)) {
                continue;
            }

            size_t partial = partial_index(attend, span.entry, span.entry.offset, query);
            float *columns = &decode.partials.sums[partial * SIZE + size_t{COLUMNS} * this_warp()];

            UNROLL
            for (uint32_t pair = 0; pair < Sums<COLUMNS>::PAIRS; pair++) {
                *(float2 *)&columns[Sums<COLUMNS>::column_of_pair(pair)] = sums.pair(side, pair);
            }
            if (this_warp() == 0 && place_in_quad() == 0) {
                ((float2 *)decode.partials.softmax)[partial] = {softmax.largest[side],
                                                                softmax.totals[side]};
            }
        }
    }
};

/*
 * The first block always has spans, and so it waits. The bounds leave half of a processor's
 * registers to the kernels before and after this one, unless the heads are too wide for that.
 */
template <DType TYPE, uint32_t SIZE>
__global__ void __launch_bounds__(SPAN_THREADS, SIZE < 256 ? 2 : 1)
    attend_decode(ARGUMENTS(DecodeLaunch) decode)
{
    admit_next_kernel();

    SpanList list(decode);
    Entry first = list.start_of_stretch(blockIdx.x);
    uint32_t end = list.start_of_stretch(blockIdx.x + 1).index;

    if (first.index < end) {
        DecodingBlock<TYPE, SIZE>(decode, first.index, end).attend_from(first);
    }
}

} // namespace

cudaError_t launch_attend_decode(const DecodeLaunch *decode, Queue queue)
{
    const LayerPages &kv = decode->attend.kv;
    auto with_shape = [&](auto type, auto size) {
        return launch(attend_decode<type.value, size.value>, queue.processors, SPAN_THREADS, decode,
                      queue, sizeof(Staging<size.value>));
    };
    auto with_widest = [&](auto type) {
        return with_shape(type, std::integral_constant<uint32_t, 512>{});
    };

    return kv.head_size == 512 ? launch_in_narrow_type(kv.dtype, with_widest)
                               : with_kv_shape(kv, with_shape);
}
