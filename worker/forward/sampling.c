#include "worker/forward/sampling.h"

#include <math.h>
#include <string.h>

#include "common/random.h"
#include "common/sizes.h"
#include "common/system.h"

static Status check_fraction(const char *name, float value)
{
    if (isnan(value) || value < 0 || value > 1) {
        return failure(STATUS_INVALID_ARGUMENT, "%s is %g, but must be from 0 to 1", name, value);
    }
    return success();
}

Status sampling_check(const Sampling *sampling)
{
    if (!isfinite(sampling->temperature) || sampling->temperature < 0) {
        return failure(STATUS_INVALID_ARGUMENT,
                       "temperature is %g, but must be finite and not negative",
                       sampling->temperature);
    }
    TRY(check_fraction("top_p", sampling->top_p));
    return check_fraction("min_p", sampling->min_p);
}

bool sampling_mask_allows_any(Text mask, size_t vocab_size)
{
    for (size_t byte = 0; byte < mask.size; byte++) {
        if (mask.data[byte] != 0) {
            return byte * 8 + (size_t)__builtin_ctz((uint8_t)mask.data[byte]) < vocab_size;
        }
    }
    return false;
}

Status sampling_check_mask(Text mask, size_t vocab_size)
{
    if (mask.size == 0 || sampling_mask_allows_any(mask, vocab_size)) {
        return success();
    }
    return failure(STATUS_INVALID_ARGUMENT,
                   "the allowed_tokens mask allows no token of the vocabulary");
}

SamplerSettings sampler_settings(const OutputSettings *settings, size_t position)
{
    const Sampling *sampling = &settings->sampling;
    SamplerSettings sampler = {
        .temperature = sampling->temperature,
        .top_k = sampling->top_k,
        .top_p = sampling->top_p,
        .min_p = sampling->min_p,
        .allowed = settings->mask.size > 0 ? (const uint8_t *)settings->mask.data : NULL,
        .allowed_size = settings->mask.size,
        .top_count = (uint32_t)settings->top_count,
    };

    if (sampling->temperature > 0) {
        /* The seed is mixed first, so that no two seeds give shifted copies of one stream. */
        uint64_t stream = sampling->has_seed ? random_at(sampling->seed, 0) : system_random();
        sampler.draw = random_fraction(random_at(stream, position));
    }
    return sampler;
}

size_t count_adjustments(const OutputSettings *settings, size_t vocab_size)
{
    return smaller(settings->bias_count + settings->adjustment_count, vocab_size);
}

size_t merge_adjustments(const OutputSettings *settings, LogitAdjustment *merged)
{
    const LogitAdjustment *adjustments = settings->adjustments;
    size_t taken = 0;
    size_t count = 0;

    for (size_t index = 0; index < settings->bias_count; index++) {
        TokenBias bias = settings->biases[index];

        while (taken < settings->adjustment_count && adjustments[taken].token < bias.token) {
            merged[count++] = adjustments[taken++];
        }

        bool has_both =
            taken < settings->adjustment_count && adjustments[taken].token == bias.token;
        merged[count] =
            has_both ? adjustments[taken++] : (LogitAdjustment){bias.token, .factor = 1};
        merged[count++].bias = bias.bias;
    }

    while (taken < settings->adjustment_count) {
        merged[count++] = adjustments[taken++];
    }
    return count;
}

size_t replace_adjustment(LogitAdjustment *merged, size_t count, LogitAdjustment adjustment)
{
    size_t place = 0;

    while (place < count && merged[place].token < adjustment.token) {
        place++;
    }

    if (place < count && merged[place].token == adjustment.token) {
        adjustment.bias = merged[place].bias;
    } else {
        memmove(merged + place + 1, merged + place, (count++ - place) * sizeof *merged);
    }
    merged[place] = adjustment;
    return count;
}
