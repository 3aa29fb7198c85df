/*
 * Sampling, with the CPU's rules: adjustments, mask, temperature, top-k, top-p, min-p, and then the
 * token at which the running sum of weights passes the draw. A block takes a row, and sorts
 * nothing.
 */
#include <float.h>

#include "kernels/cuda/device/sampling/launches.h"
#include "kernels/cuda/device/threads.cuh"
#include "kernels/logit_adjustment.h"

namespace
{

/* The candidates: allowed tokens whose logit is at least `lowest`. */
struct Candidates {
    const float *logits;
    uint32_t vocab_size;
    float temperature = 1;
    const uint8_t *allowed = nullptr;
    uint32_t allowed_size = 0;
    float largest = 0;
    float lowest = -FLT_MAX;
    float lowest_weight = 0;

    DEVICE bool has(uint32_t token, float logit) const
    {
        if (allowed == nullptr) {
            return logit >= lowest;
        }
        return logit >= lowest && token / 8 < allowed_size &&
               (allowed[token / 8] >> token % 8 & 1) != 0;
    }

    /* The likeliest weighs 1. The temperature's reciprocal could overflow. */
    DEVICE float weight(float logit) const
    {
        float weight = expf((logit - largest) / temperature);
        return weight >= lowest_weight ? weight : 0;
    }

    /* Calls `visit` for every `step`th token of [first, end) that is a candidate. */
    template <typename Visit>
    DEVICE void visit_range(uint32_t first, uint32_t end, uint32_t step, Visit visit) const
    {
        constexpr uint32_t BATCH = 16;

        for (; first < end; first += BATCH * step) {
            float batch[BATCH];

            UNROLL
            for (uint32_t index = 0; index < BATCH; index++) {
                uint32_t token = first + index * step;
                batch[index] = token < end ? logits[token] : -INFINITY;
            }

            UNROLL
            for (uint32_t index = 0; index < BATCH; index++) {
                if (has(first + index * step, batch[index])) {
                    visit(first + index * step, batch[index]);
                }
            }
        }
    }

    template <typename Visit> DEVICE void visit_own(Visit visit) const
    {
        visit_range(threadIdx.x, vocab_size, blockDim.x, visit);
    }
};

DEVICE float total_weight(const Candidates &candidates)
{
    float total = 0;

    candidates.visit_own([&](uint32_t, float logit) { total += candidates.weight(logit); });
    return across_block(total, Add{});
}

/* Sets `largest`, and gives the first token that has it. Some candidate must exist. */
DEVICE uint32_t find_likeliest(Candidates &candidates)
{
    float largest = -INFINITY;
    uint32_t likeliest = UINT32_MAX;

    candidates.visit_own([&](uint32_t token, float logit) {
        likeliest = logit > largest ? token : likeliest;
        largest = fmaxf(largest, logit);
    });
    candidates.largest = across_block(largest, Larger{});
    return across_block(largest == candidates.largest ? likeliest : UINT32_MAX, Smaller{});
}

/* NaN and minus infinity are no candidates, so they show as missing ones. */
DEVICE bool all_are_finite(const Candidates &everything)
{
    float count = 0;

    everything.visit_own([&](uint32_t, float logit) { count += logit <= FLT_MAX ? 1.0F : 0.0F; });
    return across_block(count, Add{}) == (float)everything.vocab_size;
}

/*
 * The highest logit such that the candidates from it upwards measure `wanted` or more; the lowest
 * if none does. Each round halves the range and moves its ends in to real logits, so there are
 * about a dozen.
 */
template <typename Measure>
DEVICE float find_cutoff(const Candidates &candidates, float wanted, Measure measure)
{
    float low = INFINITY;
    float high = candidates.largest;

    candidates.visit_own([&](uint32_t, float logit) { low = fminf(low, logit); });
    low = across_block(low, Smaller{});

    while (low < high) {
        float middle = low / 2 + high / 2;
        middle = middle > low && middle < high ? middle : high;

        float total = 0;
        float above = high;
        float below = low;
        candidates.visit_own([&](uint32_t, float logit) {
            if (logit >= middle) {
                total += measure(logit);
                above = fminf(above, logit);
            } else {
                below = fmaxf(below, logit);
            }
        });

        if (across_block(total, Add{}) >= wanted) {
            low = across_block(above, Smaller{});
        } else {
            high = across_block(below, Larger{});
        }
    }
    return low;
}

/* Weighs each of the up to WARP pieces of `size` tokens that make up [first, end). */
DEVICE void weigh_pieces(const Candidates &candidates, uint32_t first, uint32_t end, uint32_t size,
                         float *weights)
{
    for (uint32_t piece = this_warp(); piece < pieces(end - first, size);
         piece += blockDim.x / WARP) {
        uint32_t start = first + piece * size;
        float weight = 0;

        candidates.visit_range(start + this_lane(), min(start + size, end), WARP,
                               [&](uint32_t, float logit) { weight += candidates.weight(logit); });
        weight = size > 1 ? across_lanes(weight, Add{}) : weight;
        if (this_lane() == 0) {
            weights[piece] = weight;
        }
    }
}

/* Narrows the vocabulary down to the piece in which the running sum passes `target`, repeatedly. */
DEVICE uint32_t token_at(const Candidates &candidates, double target)
{
    __shared__ float weights[WARP];
    uint32_t first = 0;

    for (uint32_t end = candidates.vocab_size; end - first > 1;) {
        uint32_t size = end - first > WARP ? pieces(end - first, WARP * WARP) * WARP : 1;
        uint32_t sampled = 0;
        double left = target;

        weigh_pieces(candidates, first, end, size, weights);
        __syncthreads();

        /* If rounding leaves the sum just short, the last piece with any weight gets it. */
        for (uint32_t piece = 0; piece < pieces(end - first, size) && left >= 0; piece++) {
            if (weights[piece] > 0) {
                sampled = piece;
                target = left;
                left -= weights[piece];
            }
        }
        __syncthreads();

        first += sampled * size;
        end = min(first + size, end);
    }
    return first;
}

DEVICE uint32_t draw(Candidates &candidates, const SamplerSettings &sampler)
{
    if (sampler.top_k > 0 && sampler.top_k < candidates.vocab_size) {
        candidates.lowest =
            find_cutoff(candidates, (float)sampler.top_k, [](float) { return 1.0F; });
    }
    if (sampler.top_p > 0 && sampler.top_p < 1) {
        candidates.lowest = find_cutoff(candidates, sampler.top_p * total_weight(candidates),
                                        [&](float logit) { return candidates.weight(logit); });
    }

    candidates.lowest_weight = sampler.min_p;
    return token_at(candidates, sampler.draw * total_weight(candidates));
}

/* Each round finds the likeliest token that comes after the last, by logit and then by number. */
DEVICE void list_likeliest(const Candidates &everything, uint32_t count, float log_total,
                           TokenLogprob *list)
{
    float ceiling = INFINITY;
    uint32_t last = 0;

    for (uint32_t place = 0; place < count; place++) {
        float largest = -INFINITY;
        uint32_t likeliest = UINT32_MAX;

        everything.visit_own([&](uint32_t token, float logit) {
            if (logit > largest && (logit < ceiling || (logit == ceiling && token > last))) {
                largest = logit;
                likeliest = token;
            }
        });
        ceiling = across_block(largest, Larger{});
        last = across_block(largest == ceiling ? likeliest : UINT32_MAX, Smaller{});

        if (threadIdx.x == 0) {
            list[place] = {last, ceiling - everything.largest - log_total};
        }
    }
}

DEVICE void score(const Candidates &everything, uint32_t token, float log_total, Sampled &sampled)
{
    float own = everything.logits[token];
    float count = 0;

    everything.visit_own([&](uint32_t, float logit) { count += logit >= own ? 1.0F : 0.0F; });
    count = across_block(count, Add{});

    if (threadIdx.x == 0) {
        sampled.scored = {token, own - everything.largest - log_total};
        sampled.scored_rank = (uint32_t)count;
    }
}

DEVICE void copy_and_adjust(const Candidates &everything, const SamplerSettings &sampler,
                            float *copy)
{
    everything.visit_own([&](uint32_t token, float logit) { copy[token] = logit; });
    __syncthreads();

    for (uint32_t index = threadIdx.x; index < sampler.adjustment_count; index += blockDim.x) {
        const LogitAdjustment *adjustment = &sampler.adjustments[index];
        copy[adjustment->token] = adjusted(everything.logits[adjustment->token], adjustment);
    }
    __syncthreads();
}

__global__ void __launch_bounds__(MAX_BLOCK, 1) sample_rows(ARGUMENTS(SampleLaunch) sample)
{
    admit_and_await();

    size_t row_start = (size_t)blockIdx.x * sample.vocab_size;
    const SamplerSettings &sampler = sample.samplers[blockIdx.x];
    Sampled &sampled = sample.sampled[blockIdx.x];
    Candidates candidates = {sample.logits + row_start, sample.vocab_size};

    if (!all_are_finite(candidates)) {
        if (threadIdx.x == 0) {
            sampled.token = 0;
            sampled.logprob = NAN;
        }
        return;
    }

    uint32_t token = find_likeliest(candidates);
    float largest = candidates.largest;
    float log_total = logf(total_weight(candidates));

    list_likeliest(candidates, sampler.top_count, log_total, sampled.top_logprobs);
    if (sampler.scores) {
        score(candidates, sampler.scored_token, log_total, sampled);
    }
    if (sampler.adjustment_count > 0) {
        copy_and_adjust(candidates, sampler, sample.adjusted + row_start);
        candidates.logits = sample.adjusted + row_start;
    }

    candidates.temperature = sampler.temperature;
    candidates.allowed = sampler.allowed;
    candidates.allowed_size = (uint32_t)sampler.allowed_size;
    if (sampler.allowed != nullptr || sampler.adjustment_count > 0) {
        token = find_likeliest(candidates);
    }
    if (sampler.temperature > 0) {
        token = draw(candidates, sampler);
    }

    if (threadIdx.x == 0) {
        sampled.token = token;
        sampled.logprob = sample.logits[row_start + token] - largest - log_total;
    }
}

} // namespace

cudaError_t launch_sample(const SampleLaunch *sample, Queue queue)
{
    return launch(sample_rows, sample->count, threads_for(sample->vocab_size), sample, queue);
}
