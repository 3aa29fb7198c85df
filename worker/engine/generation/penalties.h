/* Penalties on the tokens that an answer has seen, kept as the adjustments for its next sample. */
#pragma once

#include "worker/forward/sampling.h"

/* Zeroed, it changes nothing. */
typedef struct {
    float presence;   /* Taken once from a token that was generated. */
    float frequency;  /* Taken for each time that it was. */
    float repetition; /* A factor, for the prompt's tokens too. 0 or 1: off. */
    const TokenBias *biases;
    size_t bias_count;
} Penalties;

Status penalties_check(const Penalties *penalties, size_t vocab_size);

/* Whether a token that is generated changes the adjustments. */
bool penalties_follow_answer(const Penalties *penalties);

/* Appends checked biases in the order of their tokens. Of two for one token the later counts. */
Status penalties_sort_biases(const Penalties *penalties, size_t vocab_size, Buffer *sorted);

/* Zeroed, it is empty. */
typedef struct {
    Buffer list;   /* Of LogitAdjustment, in the order of their tokens. They have no bias. */
    IdList counts; /* How often each of those was generated. */
} Adjustments;

/* The prompt's tokens are in the vocabulary. */
Status adjustments_start(Adjustments *adjustments, const Penalties *penalties,
                         const uint32_t *prompt, size_t count, size_t vocab_size);

/* An upper bound on the bytes of the adjustments for a prompt of `count` tokens. */
size_t adjustments_size(const Penalties *penalties, size_t count, size_t vocab_size);

/* `copy` starts empty. */
Status adjustments_copy(const Adjustments *adjustments, Adjustments *copy);

/* For penalties that follow the answer. */
Status adjustments_add_generated(Adjustments *adjustments, const Penalties *penalties,
                                 uint32_t token);

/* What the token's adjustment would be if it were generated so many more times. */
LogitAdjustment adjustments_foresee(const Adjustments *adjustments, const Penalties *penalties,
                                    uint32_t token, size_t times);

void adjustments_free(Adjustments *adjustments);
