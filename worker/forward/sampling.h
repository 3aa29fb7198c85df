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

/* A mask is empty, or has a bit for each token and allows at least one. */
Status sampling_check_mask(Text mask, size_t vocab_size);

/* What an output does. Zeroed, it is greedy. */
typedef struct {
    Sampling sampling;
    Text mask; /* See sampling_check_mask. */
    const LogitAdjustment *adjustments;
    size_t adjustment_count;
    size_t top_count; /* How many of the likeliest tokens to list. */
} OutputSettings;

/* For the token that will stand at `position`. It points to the same mask and adjustments. */
SamplerSettings sampler_settings(const OutputSettings *settings, size_t position);
