/*
 * Sampling, in transformers' order: adjustments, mask, temperature, top-k, top-p, min-p.
 *
 * Nothing is sorted. Top-k and top-p each come down to a lowest logit that stays in, and bisection
 * finds it exactly in 32 vector passes. Tokens that tie with it stay in too.
 */
#include <float.h>
#include <math.h>

#include "kernels/cpu/simd/simd.h"
#include "kernels/cpu/simd/vector.h"
#include "kernels/logit_adjustment.h"

typedef struct {
    float *logits; /* Minus infinity for masked tokens and padding. */
    float *weights;
    size_t count; /* A multiple of LANES. */
    float largest;
} Candidates;

/* Copies the logits, and says whether all are finite. */
static bool load_candidates(Candidates *candidates, const float *logits, size_t vocab_size)
{
    Vector zero = vector_broadcast(0);
    Vector poison = zero;

    for (size_t token = 0; token < vocab_size; token += LANES) {
        Vector values = vector_load_up_to(logits + token, vocab_size - token);
        poison = vector_multiply_add(values, zero, poison);
        vector_store(candidates->logits + token, values);
    }
    for (size_t token = vocab_size; token < candidates->count; token++) {
        candidates->logits[token] = -INFINITY;
    }

    candidates->largest = largest_of(candidates->logits, candidates->count);
    return !isnan(vector_sum(poison));
}

/* Among tokens that tie, the lowest id comes first. */
static void list_likeliest(const float *logits, size_t vocab_size, size_t count, double log_total,
                           TokenLogprob *list)
{
    for (size_t token = 0; token < vocab_size; token++) {
        size_t place = smaller(token, count);

        for (; place > 0 && logits[token] > logits[list[place - 1].token]; place--) {
            if (place < count) {
                list[place] = list[place - 1];
            }
        }
        if (place < count) {
            list[place] = (TokenLogprob){(uint32_t)token, (float)(logits[token] - log_total)};
        }
    }
}

static uint32_t count_at_least(const float *logits, size_t vocab_size, float lowest)
{
    uint32_t count = 0;

    for (size_t token = 0; token < vocab_size; token++) {
        count += logits[token] >= lowest;
    }
    return count;
}

static void apply_adjustments(Candidates *candidates, const SamplerSettings *sampler)
{
    for (const LogitAdjustment *adjustment = sampler->adjustments;
         adjustment < sampler->adjustments + sampler->adjustment_count; adjustment++) {
        candidates->logits[adjustment->token] =
            adjusted(candidates->logits[adjustment->token], adjustment);
    }
    candidates->largest = largest_of(candidates->logits, candidates->count);
}

static void apply_mask(Candidates *candidates, const SamplerSettings *sampler)
{
    for (size_t token = 0; token < candidates->count; token++) {
        unsigned byte = token / 8 < sampler->allowed_size ? sampler->allowed[token / 8] : 0;
        candidates->logits[token] = byte >> token % 8 & 1 ? candidates->logits[token] : -INFINITY;
    }
    candidates->largest = largest_of(candidates->logits, candidates->count);
}

/* Sets the weights to softmax's numerators, zero below `lowest`, and returns their sum. */
static float weigh(const Candidates *candidates, float temperature, float lowest)
{
    Vector largest = vector_broadcast(candidates->largest);
    Vector divisor = vector_broadcast(temperature); /* The reciprocal could overflow. */
    Vector total = vector_broadcast(0);

    for (size_t token = 0; token < candidates->count; token += LANES) {
        Vector logit = vector_load(candidates->logits + token);
        Vector weight = vector_exponential(vector_divide(vector_subtract(logit, largest), divisor));

        weight = vector_where_at_least(logit, lowest, weight);
        vector_store(candidates->weights + token, weight);
        total = vector_add(total, weight);
    }
    return vector_sum(total);
}

static float weight_at_least(const Candidates *candidates, float lowest)
{
    Vector total = vector_broadcast(0);

    for (size_t token = 0; token < candidates->count; token += LANES) {
        total =
            vector_add(total, vector_where_at_least(vector_load(candidates->logits + token), lowest,
                                                    vector_load(candidates->weights + token)));
    }
    return vector_sum(total);
}

/* Maps floats to integers in the same order, and back. */
static uint32_t rank_of_float(float value)
{
    uint32_t bits = bits_of_float(value);
    return bits >> 31 ? ~bits : bits | 0x80000000;
}

static float float_of_rank(uint32_t rank)
{
    return float_from_bits(rank >> 31 ? rank & 0x7FFFFFFF : ~rank);
}

/* Returns the highest logit such that the tokens at or above it weigh `wanted` or more. */
static float find_cutoff(const Candidates *candidates, float wanted)
{
    uint32_t low = rank_of_float(-FLT_MAX);
    uint32_t high = rank_of_float(candidates->largest);

    while (low < high) {
        uint32_t middle = high - (high - low) / 2;
        if (weight_at_least(candidates, float_of_rank(middle)) >= wanted) {
            low = middle;
        } else {
            high = middle - 1;
        }
    }
    return float_of_rank(low);
}

static size_t likeliest(const Candidates *candidates)
{
    Vector one = vector_broadcast(1);
    size_t token = 0;

    while (vector_sum(vector_where_at_least(vector_load(candidates->logits + token),
                                            candidates->largest, one)) == 0) {
        token += LANES;
    }
    while (candidates->logits[token] < candidates->largest) {
        token++;
    }
    return token;
}

/* Drops what top-p and min-p rule out, and returns the weight that is left. */
static double trim(const Candidates *candidates, float lowest_logit, float lowest_weight)
{
    double total = 0;

    for (size_t token = 0; token < candidates->count; token += LANES) {
        Vector weight = vector_load(candidates->weights + token);

        weight = vector_where_at_least(weight, lowest_weight, weight);
        weight =
            vector_where_at_least(vector_load(candidates->logits + token), lowest_logit, weight);
        vector_store(candidates->weights + token, weight);
        total += vector_sum(weight);
    }
    return total;
}

/* The token at which the running sum of weights passes `target`, which is below their total. */
static size_t token_at(const Candidates *candidates, double target)
{
    double sum = 0;
    size_t first = 0;

    for (; first + LANES < candidates->count; first += LANES) {
        double next = sum + vector_sum(vector_load(candidates->weights + first));
        if (next > target) {
            break;
        }
        sum = next;
    }

    /* If rounding leaves the sum just short, the last candidate of this vector gets it. */
    size_t sampled = first;
    for (size_t token = first; token < first + LANES && sum <= target; token++) {
        if (candidates->weights[token] > 0) {
            sampled = token;
            sum += candidates->weights[token];
        }
    }
    return sampled;
}

static size_t draw(const Candidates *candidates, const SamplerSettings *sampler)
{
    float lowest = -FLT_MAX;

    if (sampler->top_k > 0) {
        for (size_t token = 0; token < candidates->count; token += LANES) {
            vector_store(candidates->weights + token, vector_broadcast(1));
        }
        lowest = find_cutoff(candidates, (float)sampler->top_k);
    }

    float total = weigh(candidates, sampler->temperature, lowest);
    if (sampler->top_p > 0 && sampler->top_p < 1) {
        lowest = find_cutoff(candidates, sampler->top_p * total);
    }

    /* The likeliest token weighs 1, so min-p is itself a weight. */
    return token_at(candidates, sampler->draw * trim(candidates, lowest, sampler->min_p));
}

Sampled SIMD(sample)(const float *logits, size_t vocab_size, const SamplerSettings *sampler,
                     float *scratch)
{
    size_t count = round_up(vocab_size, LANES);
    Candidates candidates = {.logits = scratch, .weights = scratch + count, .count = count};

    if (!load_candidates(&candidates, logits, vocab_size)) {
        return (Sampled){.logprob = NAN};
    }
    double total = weigh(&candidates, 1, -FLT_MAX);
    double log_total = candidates.largest + log(total);
    Sampled sampled = {0};

    if (sampler->top_count > 0) {
        list_likeliest(logits, vocab_size, sampler->top_count, log_total, sampled.top_logprobs);
    }
    if (sampler->scores) {
        float logit = logits[sampler->scored_token];

        sampled.scored = (TokenLogprob){sampler->scored_token, (float)(logit - log_total)};
        sampled.scored_rank = count_at_least(logits, vocab_size, logit);
    }
    if (sampler->adjustment_count > 0) {
        apply_adjustments(&candidates, sampler);
    }
    if (sampler->allowed != NULL) {
        apply_mask(&candidates, sampler);
    }

    size_t token = sampler->temperature > 0 ? draw(&candidates, sampler) : likeliest(&candidates);
    sampled.token = (uint32_t)token;
    sampled.logprob = (float)(logits[token] - log_total);
    return sampled;
}
