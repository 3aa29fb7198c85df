/*
 * Penalties on the tokens that an answer has seen, kept as logit adjustments for its next sample.
 */
#pragma once

#include "worker/forward/sampling.h"

/* A zeroed Penalties changes nothing. */
typedef struct {
    float presence;   /* This is subtracted once from the logit of a token that was generated. */
    float frequency;  /* This is subtracted once for each time that the token was generated. */
    float repetition; /* A factor that applies to the prompt's tokens too. 0 or 1 turns it off. */
    const TokenBias *biases;
    size_t bias_count;
} Penalties;

Status penalties_check(const Penalties *penalties, size_t vocab_size);

/* Returns whether generating a token changes the adjustments. */
bool penalties_follow_answer(const Penalties *penalties);

/* Appends the biases, which have been checked, sorted by token. A token's last bias wins. */
Status penalties_sort_biases(const Penalties *penalties, size_t vocab_size, Buffer *sorted);

/* The adjustments of one answer. A zeroed one is empty. */
typedef struct {
    Buffer list;   /* An array of LogitAdjustment, sorted by token. They have no bias. */
    IdList counts; /* How often the token of each adjustment was generated. */
} Adjustments;

/* Makes the first token's adjustments. The prompt's tokens must be in the vocabulary. */
Status adjustments_start(Adjustments *adjustments, const Penalties *penalties,
                         const uint32_t *prompt, size_t count, size_t vocab_size);

/* An upper bound on the bytes of the adjustments for a prompt of `count` tokens. */
size_t adjustments_size(const Penalties *penalties, size_t count, size_t vocab_size);

/* `copy` must be empty. */
Status adjustments_copy(const Adjustments *adjustments, Adjustments *copy);

/* Counts a generated token. Call it only if penalties_follow_answer is true. */
Status adjustments_add_generated(Adjustments *adjustments, const Penalties *penalties,
                                 uint32_t token);

/* Returns the adjustment that the token would have if it were generated `times` more times. */
LogitAdjustment adjustments_foresee(const Adjustments *adjustments, const Penalties *penalties,
                                    uint32_t token, size_t times);

void adjustments_free(Adjustments *adjustments);
