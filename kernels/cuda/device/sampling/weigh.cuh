/*
 * The second step of sampling, for rows that draw: a slice's mass, now that the row's best logit is
 * known. For top-k and top-p, a counting sort also puts the slice's candidates into bins by depth.
 */
#pragma once

#include "kernels/cuda/device/sampling/slice.cuh"

namespace sampling
{

/* Shared memory adds only 32 bits in one instruction, so a bin's mass is summed in two parts. */
constexpr uint32_t LOW_BITS = 20;
static_assert((uint64_t)VOCABULARY_SLICE << LOW_BITS <= 1ULL << 32 &&
                  (uint64_t)VOCABULARY_SLICE << (MASS_BITS - LOW_BITS) < 1ULL << 32,
              "neither part may overflow, even if the whole slice is in one bin");

struct Histogram {
    uint32_t counts[MAX_LOGIT_BINS];
    uint32_t high_masses[MAX_LOGIT_BINS];
    uint32_t low_masses[MAX_LOGIT_BINS];
    uint32_t starts[MAX_LOGIT_BINS];
};

/* A slot is bin * VOCABULARY_SLICE + the place in the bin. No result depends on that place. */
using Slot = uint32_t;
constexpr Slot NO_SLOT = UINT32_MAX;

/* The bins span only the depths that occur, so that a flat distribution spreads over them too. */
DEVICE float bins_per_depth(const Row &row, const Weigher &weigher)
{
    constexpr float NARROWEST = 1e-30F; /* This keeps the quotient finite. */
    float smallest = row.across_slices(
        INFINITY, Smaller{}, [](const SliceSummary &summary) { return summary.smallest; });

    return (float)blockDim.x / fmaxf(fminf(weigher.depth(smallest), MAX_DEPTH), NARROWEST);
}

DEVICE Slot add_to_bin(Histogram &histogram, float depth, float scale)
{
    uint32_t bin = min((uint32_t)(depth * scale), blockDim.x - 1);
    uint64_t mass = mass_at(depth);

    atomicAdd(&histogram.high_masses[bin], (uint32_t)(mass >> LOW_BITS));
    atomicAdd(&histogram.low_masses[bin], (uint32_t)mass % (1U << LOW_BITS));
    return bin * VOCABULARY_SLICE + atomicAdd(&histogram.counts[bin], 1U);
}

/* Fills in `bins` and the histogram's `starts`, and gives the count of all bins. */
DEVICE uint32_t sum_bins(Histogram &histogram, SliceBins &bins)
{
    uint32_t bin = threadIdx.x;
    RunningSum<uint32_t> count = running_sum(histogram.counts[bin]);
    RunningSum<uint64_t> mass =
        running_sum(((uint64_t)histogram.high_masses[bin] << LOW_BITS) + histogram.low_masses[bin]);

    histogram.starts[bin] = count.before;
    bins.count_before[bin] = count.before;
    bins.mass_before[bin] = mass.before;
    write_once(bins.count_before[blockDim.x], count.total);
    write_once(bins.mass_before[blockDim.x], mass.total);
    __syncthreads();
    return count.total;
}

/* The logits go through shared memory, because scattered writes to global memory are slow. */
DEVICE void write_binned(const Slice &slice, const Slot (&slots)[OWN_TOKENS],
                         const uint32_t *starts, uint32_t count, float *binned)
{
    float *logits = shared_logits();

    UNROLL
    for (uint32_t index = 0; index < OWN_TOKENS; index++) {
        Slot slot = slots[index];

        if (slot != NO_SLOT) {
            logits[starts[slot / VOCABULARY_SLICE] + slot % VOCABULARY_SLICE] = slice.logits[index];
        }
    }
    __syncthreads();

    for (uint32_t place = threadIdx.x; place < count; place += blockDim.x) {
        binned[place] = logits[place];
    }
    __syncthreads();
}

/* Candidates that are too deep to have any mass are left out: no cutoff among them matters. */
DEVICE void sort_into_bins(const Row &row, const Slice &slice, const Weigher &weigher)
{
    __shared__ Histogram histogram;
    float scale = bins_per_depth(row, weigher);
    Slot slots[OWN_TOKENS];

    histogram.counts[threadIdx.x] = 0;
    histogram.high_masses[threadIdx.x] = 0;
    histogram.low_masses[threadIdx.x] = 0;
    __syncthreads();

    UNROLL
    for (uint32_t index = 0; index < OWN_TOKENS; index++) {
        float depth = weigher.depth(slice.logits[index]);
        slots[index] = depth <= MAX_DEPTH ? add_to_bin(histogram, depth, scale) : NO_SLOT;
    }
    __syncthreads();

    uint32_t count = sum_bins(histogram, row.bins[slice.number]);
    write_binned(slice, slots, histogram.starts, count, row.binned + slice.first());
}

DEVICE void weigh_slice(const Row &row, uint32_t number)
{
    Slice slice = load_slice(row, number, Deal::IN_TURN);
    Weigher weigher = weigher_of(row);
    uint64_t mass = 0;

    make_candidates(row.sampler, slice);
    slice.visit([&](uint32_t, float logit) { mass += weigher.mass_after_min_p(logit); });
    write_once(row.summaries[number].mass, across_block(mass, AddIntegers{}));

    if (row.has_cutoff()) {
        sort_into_bins(row, slice, weigher);
    }
}

} // namespace sampling
