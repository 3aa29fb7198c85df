/*
 * The last step of sampling, for rows that draw. One block does it, and reads little: for top-k and
 * for top-p the one bin that holds the cutoff, and then the one slice that holds the draw.
 */
#pragma once

#include "kernels/cuda/device/sampling/slice.cuh"

namespace sampling
{

/* A team of lanes reads one slice's share of a bin, which is usually a few dozen logits. */
constexpr uint32_t TEAM = 8;

/* The lowest logit that stays a candidate, and its bin. All earlier bins stay, and no later one. */
struct Cutoff {
    uint32_t bin;
    float logit;
};

DEVICE Cutoff no_cutoff()
{
    return {blockDim.x - 1, -FLT_MAX};
}

/* The measure for top-k, which counts tokens. */
struct ByCount {
    static DEVICE uint64_t before(const SliceBins &bins, uint32_t bin)
    {
        return bins.count_before[bin];
    }

    static DEVICE uint64_t of(const Weigher & /* weigher */, float /* logit */)
    {
        return 1;
    }
};

/* The measure for top-p, which sums their masses. */
struct ByMass {
    static DEVICE uint64_t before(const SliceBins &bins, uint32_t bin)
    {
        return bins.mass_before[bin];
    }

    static DEVICE uint64_t of(const Weigher &weigher, float logit)
    {
        return weigher.mass(logit);
    }
};

/* The calling team's lanes share the logits that one slice has in `bin`. */
template <typename Visit>
DEVICE void visit_share(const Row &row, uint32_t slice, uint32_t bin, Visit visit)
{
    const uint32_t *starts = row.bins[slice].count_before;
    const float *logits = row.binned + (size_t)slice * VOCABULARY_SLICE;
    uint32_t end = starts[bin + 1];

    for (uint32_t place = starts[bin] + threadIdx.x % TEAM; place < end; place += TEAM) {
        visit(logits[place]);
    }
}

template <typename Visit> DEVICE void visit_bin(const Row &row, uint32_t bin, Visit visit)
{
    for (uint32_t slice = threadIdx.x / TEAM; slice < row.slice_count; slice += blockDim.x / TEAM) {
        visit_share(row, slice, bin, visit);
    }
}

/*
 * Returns the highest logit such that the bin's logits at or above it measure `wanted` or more.
 * Each round halves the range and moves its ends in to real logits, so 1,000 logits take about 10
 * rounds.
 */
template <typename Measure>
DEVICE float bisect_bin(const Row &row, const Weigher &weigher, uint32_t bin, uint64_t wanted)
{
    float low = INFINITY;
    float high = -INFINITY;

    visit_bin(row, bin, [&](float logit) {
        low = fminf(low, logit);
        high = fmaxf(high, logit);
    });
    low = across_block(low, Smaller{});
    high = across_block(high, Larger{});

    while (low < high) {
        float middle = low / 2 + high / 2;
        middle = middle > low && middle < high ? middle : high;

        uint64_t upper_half = 0;
        float above = high;
        float below = low;
        visit_bin(row, bin, [&](float logit) {
            if (logit < middle) {
                below = fmaxf(below, logit);
            } else if (logit <= high) {
                upper_half += Measure::of(weigher, logit);
                above = fminf(above, logit);
            }
        });

        upper_half = across_block(upper_half, AddIntegers{});
        if (upper_half >= wanted) {
            low = across_block(above, Smaller{});
        } else {
            high = across_block(below, Larger{});
            wanted -= upper_half;
        }
    }
    return low;
}

/* Returns the highest logit such that the candidates at or above it measure `wanted` or more. */
template <typename Measure>
DEVICE Cutoff find_cutoff(const Row &row, const Weigher &weigher, uint64_t wanted)
{
    uint64_t through_own_bin = 0;

#pragma unroll 16 /* So that the loads are in flight together. */
    for (uint32_t slice = 0; slice < row.slice_count; slice++) {
        through_own_bin += Measure::before(row.bins[slice], threadIdx.x + 1);
    }

    uint32_t bin = across_block(through_own_bin < wanted ? 1U : 0U, AddIntegers{});
    if (bin == blockDim.x) {
        return no_cutoff();
    }

    uint64_t before = across_block(threadIdx.x + 1 == bin ? through_own_bin : 0, AddIntegers{});
    return {bin, bisect_bin<Measure>(row, weigher, bin, wanted - before)};
}

/* One lane's part of the mass that `cutoff` keeps in its team's slice. */
DEVICE uint64_t part_of_kept_mass(const Row &row, const Weigher &weigher, uint32_t slice,
                                  Cutoff cutoff)
{
    uint64_t mass = threadIdx.x % TEAM == 0 ? row.bins[slice].mass_before[cutoff.bin] : 0;

    visit_share(row, slice, cutoff.bin,
                [&](float logit) { mass += logit >= cutoff.logit ? weigher.mass(logit) : 0; });
    return mass;
}

DEVICE uint64_t kept_mass(const Row &row, const Weigher &weigher, Cutoff cutoff)
{
    uint64_t mass = 0;

    for (uint32_t slice = threadIdx.x / TEAM; slice < row.slice_count; slice += blockDim.x / TEAM) {
        mass += part_of_kept_mass(row, weigher, slice, cutoff);
    }
    return across_block(mass, AddIntegers{});
}

/* Min-p and the cutoff both keep the likeliest tokens, so the stricter of the two decides. */
DEVICE void trim_masses(const Row &row, const Weigher &weigher, Cutoff cutoff)
{
    for (uint32_t first = 0; first < row.slice_count; first += blockDim.x / TEAM) {
        uint32_t slice = first + threadIdx.x / TEAM;
        bool exists = slice < row.slice_count;
        uint64_t mass = exists ? part_of_kept_mass(row, weigher, slice, cutoff) : 0;

        mass = across_lanes<TEAM>(mass, AddIntegers{});
        if (exists && threadIdx.x % TEAM == 0 && mass < row.summaries[slice].mass) {
            row.summaries[slice].mass = mass;
        }
    }
    __syncthreads();
}

/* Returns the lowest logit that stays a candidate, and takes the others off the slices' masses. */
DEVICE float apply_cutoffs(const Row &row, const Weigher &weigher)
{
    Cutoff cutoff = no_cutoff();

    if (row.has_top_k()) {
        cutoff = find_cutoff<ByCount>(row, weigher, row.sampler.top_k);
    }
    if (row.has_top_p()) {
        double wanted = ceil((double)row.sampler.top_p * (double)kept_mass(row, weigher, cutoff));
        cutoff = find_cutoff<ByMass>(row, weigher, (uint64_t)wanted);
    }
    trim_masses(row, weigher, cutoff);
    return cutoff.logit;
}

/* The token at which the running sum of the slice's masses passes `target`. */
DEVICE uint32_t token_at(const Slice &slice, const Weigher &weigher, float lowest, uint64_t target)
{
    auto mass_of = [&](float logit) {
        return logit >= lowest ? weigher.mass_after_min_p(logit) : 0;
    };
    uint64_t own = 0;
    uint32_t found = 0; /* It stays 0 in every thread but one. */

    slice.visit([&](uint32_t, float logit) { own += mass_of(logit); });
    uint64_t sum = running_sum(own).before;

    if (sum <= target && target < sum + own) {
        slice.visit([&](uint32_t token, float logit) {
            found = sum <= target ? token : found;
            sum += mass_of(logit);
        });
    }
    return across_block(found, AddIntegers{});
}

DEVICE uint32_t draw(const Row &row)
{
    Weigher weigher = weigher_of(row);
    float lowest = row.has_cutoff() ? apply_cutoffs(row, weigher) : -FLT_MAX;
    uint64_t total = row.across_slices(uint64_t{0}, AddIntegers{},
                                       [](const SliceSummary &summary) { return summary.mass; });

    /* The product is rounded, so a draw just under 1 could reach the total. */
    uint64_t target = Smaller{}((uint64_t)(row.sampler.draw * (double)total), total - 1);
    uint32_t number = 0;
    for (; number + 1 < row.slice_count && target >= row.summaries[number].mass; number++) {
        target -= row.summaries[number].mass;
    }

    Slice slice = load_slice(row, number, Deal::IN_RUNS);
    make_candidates(row.sampler, slice);
    return token_at(slice, weigher, lowest, target);
}

} // namespace sampling
