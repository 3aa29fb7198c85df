/* A caller's sampling settings, and the draw that follows from them. */
#pragma once

#include "common/buffer.h"
#include "kernels/operands.h"

/* A zeroed Sampling is greedy. */
typedef struct {
    float temperature;
    uint32_t top_k;
    float top_p;
    float min_p;
    bool has_seed; /* Without a seed, every draw is random. */
    uint64_t seed;
} Sampling;

Status sampling_check(const Sampling *sampling);

static inline bool sampling_mask_allows(Text mask, uint32_t token)
{
    return mask.size == 0 ||
           (token / 8 < mask.size && ((uint8_t)mask.data[token / 8] >> token % 8 & 1) != 0);
}

bool sampling_mask_allows_any(Text mask, size_t vocab_size);

/* Fails unless the mask is empty, or has a bit for each token and allows at least one. */
Status sampling_check_mask(Text mask, size_t vocab_size);

typedef struct {
    uint32_t token;
    float bias;
} TokenBias;

/* How one output is sampled. Zeroed settings are greedy. */
typedef struct {
    Sampling sampling;
    Text mask; /* See sampling_check_mask. */

    /* Both lists are sorted by token, and have no token twice. The adjustments have no bias. */
    const TokenBias *biases;
    size_t bias_count;
    const LogitAdjustment *adjustments;
    size_t adjustment_count;

    size_t top_count; /* How many of the likeliest tokens to list. */
} OutputSettings;

enum {
    MAX_DRAFT = MAX_DECODE_TOKENS - 1
};

/* A guess at a sequence's next token, and how the output after it differs from the one before. */
typedef struct {
    uint32_t token;
    Text mask;
    bool is_penalized;

    /* If `is_penalized`, the token's adjustment from then on, without a bias. */
    LogitAdjustment adjustment;
} DraftToken;

/* Returns the sampler for the token at `position`, with the settings' mask but no adjustments. */
SamplerSettings sampler_settings(const OutputSettings *settings, size_t position);

/* An upper bound on the adjustments that merge_adjustments writes. */
size_t count_adjustments(const OutputSettings *settings, size_t vocab_size);

/* Writes one adjustment for each token of either list, and returns their number. */
size_t merge_adjustments(const OutputSettings *settings, LogitAdjustment *merged);

/*
 * Sets one token's adjustment in a merged list, which must have room for one more. The token keeps
 * its bias. Returns the new count.
 */
size_t replace_adjustment(LogitAdjustment *merged, size_t count, LogitAdjustment adjustment);
