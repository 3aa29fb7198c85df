/* How the hidden states of a text's tokens are combined into one embedding. */
#pragma once

#include <stddef.h>

/* The modes of sentence-transformers' Pooling module. Below, h[i] is the state at position i. */
typedef enum {
    POOLING_LAST,             /* The last token's state. */
    POOLING_FIRST,            /* The state of the first token that is not skipped ("cls"). */
    POOLING_MEAN,             /* sum(h[i]) / count */
    POOLING_WEIGHTED_MEAN,    /* sum((i + 1) * h[i]) / sum(i + 1); skipped tokens count in i. */
    POOLING_MEAN_SQRT_LENGTH, /* sum(h[i]) / sqrt(count) */
    POOLING_MAX,              /* The largest value of each dimension. */
} PoolingMode;

/* A zeroed Pooling takes the last token's state. */
typedef struct {
    PoolingMode mode;

    /* The model reads this many leading tokens, such as an instruction, but they are not pooled. */
    size_t skipped_tokens;
} Pooling;
