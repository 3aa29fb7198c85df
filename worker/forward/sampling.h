/* A caller's sampling settings, and the draw that follows from them. */
#pragma once

#include "common/buffer.h"
#include "kernels/operands.h"

/* Zeroed, it is greedy. */
typedef struct {
    float temperature;
    uint32_t top_k;
    float top_p;
    float min_p;
    bool has_seed; /* Without one, every draw is random. */
    uint64_t seed;
} Sampling;

Status sampling_check(const Sampling *sampling);

bool sampling_mask_allows_any(Text mask, size_t vocab_size);

/* A mask is empty, or has a bit for each token and allows at least one. */
Status sampling_check_mask(Text mask, size_t vocab_size);

typedef struct {
    uint32_t token;
    float bias;
} TokenBias;

/* What an output does. Zeroed, it is greedy. */
typedef struct {
    Sampling sampling;
    Text mask; /* See sampling_check_mask. */

    /* Both are in the order of their tokens, and have each once. The adjustments have no bias. */
    const TokenBias *biases;
    size_t bias_count;
    const LogitAdjustment *adjustments;
    size_t adjustment_count;

    size_t top_count; /* How many of the likeliest tokens to list. */
} OutputSettings;

/* For the token that will stand at `position`. It has the same mask, and no adjustments yet. */
SamplerSettings sampler_settings(const OutputSettings *settings, size_t position);

/* The most that merge_adjustments writes. */
size_t count_adjustments(const OutputSettings *settings, size_t vocab_size);

/* Writes one adjustment for each token of either list, and gives their number. */
size_t merge_adjustments(const OutputSettings *settings, LogitAdjustment *merged);
