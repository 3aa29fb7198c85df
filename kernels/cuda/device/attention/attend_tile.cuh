/*
 * One warp attends with up to 16 queries over a range of pages, on tensor cores, with an online
 * softmax. A page is exactly one step of k for the values.
 *
 * Keys and values go from the pool straight to registers. The next page's keys are loaded under
 * this page's values, and its values under its scores, so a load is always in flight.
 */
#pragma once

#include "kernels/cuda/device/attention/attention.cuh"
#include "kernels/cuda/device/tensor_cores.cuh"

static_assert(PAGE_TOKENS == 2 * QUADS && TILE_TOKENS == 2 * QUADS, "both are one tile");

/* In prefill, one head of several tokens. In decode, several heads of one token. */
struct Queries {
    const float *values;
    uint32_t stride;
    uint32_t count;
    uint32_t position;
    uint32_t position_step;
    uint32_t kv_head;
    const uint32_t *pages;
};

/* A lane works for queries g and g + 8, its two sides. */
template <DType TYPE, uint32_t SIZE> class AttendingWarp
{
  public:
    float largest[2] = {NO_SCORE, NO_SCORE};
    float totals[2] = {};

    DEVICE AttendingWarp(const AttendLaunch &attend, const Queries &queries)
        : kv(attend.kv), kv_head(queries.kv_head), pages(queries.pages),
          key_end(queries.position + (queries.count - 1) * queries.position_step + 1)
    {
        UNROLL
        for (uint32_t side = 0; side < 2; side++) {
            uint32_t row = side * QUADS + this_quad();

            last_keys[side] = min(queries.position + row * queries.position_step, key_end - 1);
            first_keys[side] = first_key_in_view(attend, last_keys[side]);
            load_query(side, queries.values + (size_t)row * queries.stride, row < queries.count);
        }
    }

    /* There is at least one page. Afterwards every lane of a quad has the whole `totals`. */
    DEVICE void attend_to_pages(uint32_t first_page, uint32_t end_page)
    {
        size_t line = key_line(&kv, pages[first_page], kv_head);

        load_keys(line, true);
        for (uint32_t page = first_page; page < end_page; page++) {
            size_t next_line = key_line(&kv, pages[min(page + 1, end_page - 1)], kv_head);
            float scores[2][4] = {};
            uint32_t weights[4];

            load_values(line + PAGE_TOKENS, page * PAGE_TOKENS);
            score_keys(scores);
            load_keys(next_line, page + 1 < end_page);
            weigh(scores, page * PAGE_TOKENS, weights);
            add_values(weights);
            line = next_line;
        }

        for (float &total : totals) {
            total = across_lanes<QUAD>(total, Add{});
        }
    }

    /* Gives `write` the lane's share of one query's weighted values, with the first dimension. */
    template <typename Write>
    DEVICE void for_each_pack(uint32_t side, float scale, Write write) const
    {
        UNROLL
        for (uint32_t pack = 0; pack < 2 * VALUE_PACKS; pack++) {
            Floats scaled;

            UNROLL
            for (uint32_t index = 0; index < PACK; index++) {
                scaled.at[index] = sums[pack / 2][index][2 * side + pack % 2] * scale;
            }
            write((pack / 2 * QUADS + 2 * place_in_quad() + pack % 2) * PACK, scaled);
        }
    }

  private:
    /* A quad's lanes share out a key's packs, and the quads share out a value's. */
    static constexpr uint32_t KEY_PACKS = SIZE / PACK / QUAD;
    static constexpr uint32_t VALUE_PACKS = SIZE / PACK / QUADS;

    const KvLayer &kv;
    uint32_t kv_head;
    const uint32_t *pages;
    uint32_t key_end;
    uint32_t first_keys[2];
    uint32_t last_keys[2];

    uint32_t query[KEY_PACKS][2][4];
    Pack<TYPE> keys[2][KEY_PACKS];
    Pack<TYPE> values[4][VALUE_PACKS];
    float sums[VALUE_PACKS][PACK][4] = {};

    /* Which of a page's keys a lane has a weight for, in the order of the left operand's k. */
    static DEVICE uint32_t own_key(uint32_t index)
    {
        return index / 2 * QUADS + 2 * place_in_quad() + index % 2;
    }

    DEVICE void load_query(uint32_t side, const float *source, bool exists)
    {
        UNROLL
        for (uint32_t pack = 0; pack < KEY_PACKS; pack++) {
            Floats wide =
                load_floats(source, (pack * QUAD + place_in_quad()) * PACK, exists ? SIZE : 0);

            UNROLL
            for (size_t word = 0; word < 4; word++) {
                query[pack][word / 2][word % 2 * 2 + side] =
                    narrow_pair(TYPE, wide.at[2 * word], wide.at[2 * word + 1]);
            }
        }
    }

    DEVICE void load_keys(size_t line, bool exist)
    {
        UNROLL
        for (uint32_t load = 0; load < 2 * KEY_PACKS; load++) {
            uint32_t key = load / KEY_PACKS * QUADS + this_quad();
            uint32_t column = (load % KEY_PACKS * QUAD + place_in_quad()) * PACK;

            keys[load / KEY_PACKS][load % KEY_PACKS] =
                load_pack<TYPE>(kv.data, (line + key) * SIZE + column, exist);
        }
    }

    /* Slots past the sequence may hold NaN, which even a weight of zero would let through. */
    DEVICE void load_values(size_t line, uint32_t first_key)
    {
        UNROLL
        for (uint32_t load = 0; load < 4 * VALUE_PACKS; load++) {
            uint32_t key = own_key(load / VALUE_PACKS);
            uint32_t column = (load % VALUE_PACKS * QUADS + this_quad()) * PACK;

            values[load / VALUE_PACKS][load % VALUE_PACKS] =
                load_pack<TYPE>(kv.data, (line + key) * SIZE + column, first_key + key < key_end);
        }
    }

    DEVICE void score_keys(float (&scores)[2][4]) const
    {
        UNROLL
        for (size_t step = 0; step < size_t{2} * KEY_PACKS; step++) {
            UNROLL
            for (uint32_t eight = 0; eight < 2; eight++) {
                const uint32_t *words = keys[eight][step / 2].words + step % 2 * 2;
                multiply_tiles<TYPE>(scores[eight], query[step / 2][step % 2],
                                     {words[0], words[1]});
            }
        }
    }

    DEVICE void raise_largest(uint32_t side, float candidate)
    {
        if (candidate <= largest[side]) {
            return;
        }

        float fading = softmax_weight(largest[side] - candidate, SIZE);
        largest[side] = candidate;
        totals[side] *= fading;

        UNROLL
        for (uint32_t index = 0; index < VALUE_PACKS * PACK * 2; index++) {
            sums[index / 2 / PACK][index / 2 % PACK][2 * side + index % 2] *= fading;
        }
    }

    /* The scores' layout is that of a left operand, so they become weights in place. */
    DEVICE void weigh(const float (&scores)[2][4], uint32_t first_key, uint32_t (&weights)[4])
    {
        UNROLL
        for (uint32_t side = 0; side < 2; side++) {
            float own[4];
            float own_largest = NO_SCORE;

            UNROLL
            for (uint32_t index = 0; index < 4; index++) {
                uint32_t key = first_key + own_key(index);
                bool is_seen = key >= first_keys[side] && key <= last_keys[side];

                own[index] = is_seen ? scores[index / 2][2 * side + index % 2] : -INFINITY;
                own_largest = fmaxf(own_largest, own[index]);
            }
            raise_largest(side, across_lanes<QUAD>(own_largest, Larger{}));

            for (float &weight : own) {
                weight = softmax_weight(weight - largest[side], SIZE);
                totals[side] += weight;
            }
            weights[side] = narrow_pair(TYPE, own[0], own[1]);
            weights[2 + side] = narrow_pair(TYPE, own[2], own[3]);
        }
    }

    /* Product j takes element j of every quad's pack, so its column n is element j of pack n. */
    DEVICE void add_values(const uint32_t (&weights)[4])
    {
        UNROLL
        for (uint32_t step = 0; step < VALUE_PACKS * PACK; step++) {
            uint32_t pack = step / PACK;
            uint32_t word = step % PACK / 2;
            uint32_t halves = step % 2 == 0 ? 0x5410 : 0x7632; /* Both low, or both high. */

            multiply_tiles<TYPE>(
                sums[pack][step % PACK], weights,
                {__byte_perm(values[0][pack].words[word], values[1][pack].words[word], halves),
                 __byte_perm(values[2][pack].words[word], values[3][pack].words[word], halves)});
        }
    }
};
