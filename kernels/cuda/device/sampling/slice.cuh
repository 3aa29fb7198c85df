/* What all of sampling's kernels work with: a row, a slice of its logits, and their masses. */
#pragma once

#include <float.h>

#include "kernels/cuda/device/sampling/launches.h"
#include "kernels/cuda/device/threads.cuh"
#include "kernels/logit_adjustment.h"

namespace sampling
{

constexpr uint32_t MAX_THREADS_OF_SLICE = MAX_LOGIT_BINS; /* There is a bin for each thread. */
constexpr uint32_t OWN_TOKENS = VOCABULARY_SLICE / MAX_THREADS_OF_SLICE;

/* A logit in the high word and its token in the low. Likelier tokens sort first, then lower ids. */
using SortKey = uint64_t;
constexpr SortKey NO_KEY = UINT64_MAX;

/* Makes the bits of a larger float a smaller integer. It is its own inverse. */
DEVICE uint32_t descending(uint32_t bits)
{
    return bits >> 31 != 0 ? bits : bits ^ 0x7FFFFFFF;
}

DEVICE SortKey key_of(uint32_t token, float logit)
{
    /* Adding 0 turns -0 into 0, with which it ties. */
    return (SortKey)descending(__float_as_uint(logit + 0.0F)) << 32 | token;
}

DEVICE float logit_of(SortKey key)
{
    return __uint_as_float(descending((uint32_t)(key >> 32)));
}

DEVICE uint32_t token_of(SortKey key)
{
    return (uint32_t)key;
}

/* Lets one thread write a value that every thread has. */
template <typename Value> DEVICE void write_once(Value &target, Value value)
{
    if (threadIdx.x == 0) {
        target = value;
    }
}

struct AddIntegers {
    template <typename Integer> DEVICE Integer operator()(Integer first, Integer second) const
    {
        return first + second;
    }
};

template <typename Integer> struct RunningSum {
    Integer before; /* The sum over the threads before this one. */
    Integer total;
};

/* Every thread of the block must call it. */
template <typename Integer> DEVICE RunningSum<Integer> running_sum(Integer value)
{
    __shared__ Integer of_warp[MAX_THREADS_OF_SLICE / WARP];
    RunningSum<Integer> sum = {0, 0};

    UNROLL
    for (int distance = 1; distance < (int)WARP; distance *= 2) {
        Integer other = __shfl_xor_sync(ALL_LANES, value, distance);

        sum.before += (this_lane() & distance) != 0 ? other : 0;
        value += other;
    }
    if (this_lane() == 0) {
        of_warp[this_warp()] = value;
    }
    __syncthreads();

    for (uint32_t warp = 0; warp < blockDim.x / WARP; warp++) {
        sum.before += warp < this_warp() ? of_warp[warp] : 0;
        sum.total += of_warp[warp];
    }
    __syncthreads(); /* The next call overwrites `of_warp`. */
    return sum;
}

/* One output's share of a launch. */
struct Row {
    SamplerSettings sampler;
    uint32_t vocab_size;
    uint32_t slice_count;
    const float *logits;
    SliceSummary *summaries;
    SliceBins *bins;
    float *binned;

    DEVICE bool draws() const
    {
        return sampler.temperature > 0;
    }

    DEVICE bool has_top_k() const
    {
        return sampler.top_k > 0 && sampler.top_k < vocab_size;
    }

    DEVICE bool has_top_p() const
    {
        return sampler.top_p > 0 && sampler.top_p < 1;
    }

    DEVICE bool has_cutoff() const
    {
        return draws() && (has_top_k() || has_top_p());
    }

    /* Combines what `pick` makes of each summary. The whole warp must call it. */
    template <typename Value, typename Combine, typename Pick>
    DEVICE Value across_slices(Value value, Combine combine, Pick pick) const
    {
        for (uint32_t slice = this_lane(); slice < slice_count; slice += WARP) {
            value = combine(value, pick(summaries[slice]));
        }
        return across_lanes(value, combine);
    }

    DEVICE SortKey best_candidate() const
    {
        return across_slices(NO_KEY, Smaller{},
                             [](const SliceSummary &summary) { return summary.best; });
    }
};

/* This reads only the plan, so it may come before the wait for earlier kernels. */
DEVICE Row row_of_block(const SampleLaunch &sample)
{
    size_t row = blockIdx.x;
    uint32_t slice_count = pieces(sample.vocab_size, VOCABULARY_SLICE);

    return {sample.samplers[row],
            sample.vocab_size,
            slice_count,
            sample.logits + row * sample.vocab_size,
            sample.scratch.summaries + row * slice_count,
            sample.scratch.bins + row * slice_count,
            sample.scratch.binned + row * sample.vocab_size};
}

/* A thread's tokens of one slice. Those past the vocabulary's end have minus infinity. */
struct Slice {
    uint32_t number;
    uint32_t own_first;
    uint32_t step;
    float logits[OWN_TOKENS];

    DEVICE uint32_t first() const
    {
        return number * VOCABULARY_SLICE;
    }

    DEVICE uint32_t token(uint32_t index) const
    {
        return own_first + index * step;
    }

    template <typename Visit> DEVICE void visit(Visit visit_token) const
    {
        UNROLL
        for (uint32_t index = 0; index < OWN_TOKENS; index++) {
            visit_token(token(index), logits[index]);
        }
    }
};

/* How a warp deals its 512 tokens to its lanes. */
enum class Deal : uint8_t {
    IN_TURN, /* Neighbouring lanes get neighbouring tokens, which loads fastest. */
    IN_RUNS, /* All of a lane's tokens come before the next lane's. */
};

DEVICE Slice load_slice(const Row &row, uint32_t number, Deal deal)
{
    uint32_t warp_first = number * VOCABULARY_SLICE + this_warp() * WARP * OWN_TOKENS;
    Slice slice = deal == Deal::IN_TURN ? Slice{number, warp_first + this_lane(), WARP}
                                        : Slice{number, warp_first + this_lane() * OWN_TOKENS, 1};
    const float *own_logits = row.logits + slice.own_first;

    UNROLL
    for (uint32_t index = 0; index < OWN_TOKENS; index++) {
        bool exists = slice.token(index) < row.vocab_size;
        slice.logits[index] = exists ? own_logits[(size_t)index * slice.step] : -INFINITY;
    }
    return slice;
}

/* Returns shared memory for a slice's logits. Every use of it must end with a barrier. */
DEVICE float *shared_logits()
{
    __shared__ float logits[VOCABULARY_SLICE];
    return logits;
}

DEVICE void apply_adjustments(const SamplerSettings &sampler, Slice &slice)
{
    float *logits = shared_logits();
    float *own_logits = logits + slice.own_first % VOCABULARY_SLICE;

    UNROLL
    for (uint32_t index = 0; index < OWN_TOKENS; index++) {
        own_logits[(size_t)index * slice.step] = slice.logits[index];
    }
    __syncthreads();

    for (uint32_t index = threadIdx.x; index < sampler.adjustment_count; index += blockDim.x) {
        LogitAdjustment adjustment = sampler.adjustments[index];

        if (adjustment.token / VOCABULARY_SLICE == slice.number) {
            float &logit = logits[adjustment.token - slice.first()];
            logit = adjusted(logit, &adjustment);
        }
    }
    __syncthreads();

    UNROLL
    for (uint32_t index = 0; index < OWN_TOKENS; index++) {
        slice.logits[index] = own_logits[(size_t)index * slice.step];
    }
    __syncthreads();
}

/* Offsets from the thread's first byte are constants, which spares registers. */
DEVICE void apply_mask(const SamplerSettings &sampler, Slice &slice)
{
    uint32_t first_byte = slice.own_first / 8;
    uint32_t size = (uint32_t)sampler.allowed_size;
    uint32_t bytes_left = size - min(first_byte, size);
    const uint8_t *bytes = sampler.allowed + min(first_byte, size);

    UNROLL
    for (uint32_t index = 0; index < OWN_TOKENS; index++) {
        uint32_t offset = index * slice.step / 8;
        uint32_t byte = offset < bytes_left ? bytes[offset] : 0;
        bool is_allowed = (byte >> slice.token(index) % 8 & 1) != 0;

        slice.logits[index] = is_allowed ? slice.logits[index] : -INFINITY;
    }
}

/* Turns the model's logits into the candidates', and says whether they may differ. */
DEVICE bool make_candidates(const SamplerSettings &sampler, Slice &slice)
{
    if (sampler.adjustment_count > 0) {
        apply_adjustments(sampler, slice);
    }
    if (sampler.allowed != nullptr) {
        apply_mask(sampler, slice);
    }
    return sampler.adjustment_count > 0 || sampler.allowed != nullptr;
}

/*
 * A candidate's depth is (the best logit - its own) / temperature, and its mass is exp(-depth) in
 * fixed point. Masses are integers so that their sums are exact in any order. Rounding 131,072 of
 * them moves the total by at most 2^-23 of it, which is one step of a float.
 *
 * The largest vocabulary that loads has 2^22 tokens, so a sum has at most 62 bits.
 */
constexpr uint32_t MASS_BITS = 39;
constexpr float MAX_DEPTH = 28; /* Any deeper mass rounds to 0: 2^39 exp(-28) is 0.38. */

DEVICE uint64_t mass_at(float depth)
{
    return depth <= MAX_DEPTH ? llrintf(expf(-depth) * (float)(1ULL << MASS_BITS)) : 0;
}

struct Weigher {
    float best;
    float temperature;
    float min_p_depth;

    /* The temperature's reciprocal could overflow. */
    DEVICE float depth(float logit) const
    {
        return (best - logit) / temperature;
    }

    DEVICE uint64_t mass(float logit) const
    {
        return mass_at(depth(logit));
    }

    DEVICE uint64_t mass_after_min_p(float logit) const
    {
        float own_depth = depth(logit);
        return own_depth <= min_p_depth ? mass_at(own_depth) : 0;
    }
};

/* The whole warp must call it. */
DEVICE Weigher weigher_of(const Row &row)
{
    float min_p_depth = row.sampler.min_p > 0 ? -logf(row.sampler.min_p) : MAX_DEPTH;

    return {logit_of(row.best_candidate()), row.sampler.temperature, min_p_depth};
}

} // namespace sampling
