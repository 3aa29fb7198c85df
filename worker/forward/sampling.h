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

static inline bool sampling_mask_allows(Text mask, uint32_t token)
{
    return mask.size == 0 ||
           (token / 8 < mask.size && ((uint8_t)mask.data[token / 8] >> token % 8 & 1) != 0);
}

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

enum {
    MAX_DRAFT = 15
};

/* A guess at a sequence's next token, and how the output after it differs from the one before. */
typedef struct {
    uint32_t token;
    Text mask;
    bool is_penalized;
    LogitAdjustment adjustment; /* If it is: the token's own from then on, without a bias. */
} DraftToken;

/* For the token that will stand at `position`. It has the same mask, and no adjustments yet. */
SamplerSettings sampler_settings(const OutputSettings *settings, size_t position);

/* The most that merge_adjustments writes. */
size_t count_adjustments(const OutputSettings *settings, size_t vocab_size);

/* Writes one adjustment for each token of either list, and gives their number. */
size_t merge_adjustments(const OutputSettings *settings, LogitAdjustment *merged);

/* Puts one into a merged list that has room for it. The token keeps its bias. Gives the count. */
size_t replace_adjustment(LogitAdjustment *merged, size_t count, LogitAdjustment adjustment);
