/* What all attention kernels share. */
#pragma once

#include "kernels/cuda/device/attention/launches.h"
#include "kernels/cuda/device/sites.cuh"

/* A running maximum starts at this. It is finite, so that a masked score minus it is not NaN. */
constexpr float NO_SCORE = -1e30F;

/* cap * tanh(score / cap), where tanh(y) = 1 - 2 / (e^2y + 1). */
DEVICE float capped(float score, float cap)
{
    return cap - __fdividef(2 * cap, fast_exp2(score * __fdividef(2 * (float)M_LOG2E, cap)) + 1);
}

/* One query head of one of the pass's tokens. */
struct QueryPlace {
    uint32_t token;
    uint32_t head;
};

/*
 * Adds the weight of the query's sink, if it has one, to the total of all its keys' weights. Those
 * are relative to the exponent `largest`. If the sum overflows, the output is zero, as it should
 * be.
 */
DEVICE float total_with_sink(const Attending &attend, QueryPlace place, float largest, float total)
{
    if (attend.sinks.base == nullptr) {
        return total;
    }

    float sink = row_vector(attend.sites, place.token, attend.sinks)[place.head];
    return total + fast_exp2(fmaf(sink, (float)M_LOG2E, -largest));
}

/* A range of positions in a sequence. */
struct KeyRange {
    uint32_t first;
    uint32_t end;

    DEVICE bool has(uint32_t key) const
    {
        return key - first < end - first; /* A key before `first` wraps around. */
    }

    DEVICE bool meets_page(uint32_t first_key) const
    {
        return first_key < end && first_key + PAGE_TOKENS > first;
    }
};

DEVICE KeyRange keys_in_view(const Attending &attend, uint32_t position)
{
    bool slides = attend.window > 0 && position >= attend.window;

    return {slides ? position + 1 - attend.window : 0, position + 1};
}

/*
 * The queries of one KV head in a run, from `first_query` on. They are numbered by [token, head],
 * so that any number of heads fills the tiles, and neighbouring queries see nearly the same keys.
 */
struct Bundle {
    Run run;
    uint32_t kv_head;
    uint32_t first_query;

    DEVICE uint32_t end_query(const Attending &attend) const
    {
        return run.count * attend.group;
    }

    DEVICE uint32_t token_of(const Attending &attend, uint32_t query) const
    {
        return run.first + query / attend.group;
    }

    DEVICE uint32_t head_of(const Attending &attend, uint32_t query) const
    {
        return kv_head * attend.group + query % attend.group;
    }

    DEVICE QueryPlace place_of(const Attending &attend, uint32_t query) const
    {
        return {token_of(attend, query), head_of(attend, query)};
    }

    /* Queries past the end only fill a tile. They see what the last one sees. */
    DEVICE KeyRange seen_by(const Attending &attend, uint32_t query) const
    {
        return keys_in_view(attend, run.position + min(query / attend.group, run.count - 1));
    }
};
