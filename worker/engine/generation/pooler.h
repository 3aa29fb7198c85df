/*
 * Combines the values of a prompt's tokens into one result, as its chunks are computed.
 *
 * The tokens are added one by one in their order, so the result's bits do not depend on the chunks.
 */
#pragma once

#include "common/buffer.h"
#include "common/pooling.h"

/* A zeroed Pooler is empty. */
typedef struct {
    Buffer totals; /* A double for each dimension: the weighted sum so far, or the maximum. */
    double weight; /* The sum of the tokens' weights, each of which is 1 in a plain mean. */
} Pooler;

/* The rows of `values` belong to `count` consecutive tokens, from `first_position` on. */
typedef struct {
    const float *values;
    size_t width;
    size_t count;
    size_t first_position;
} TokenValues;

/* With POOLING_LAST and POOLING_FIRST, the caller adds only that one token. */
Status pooler_add(Pooler *pooler, PoolingMode mode, TokenValues tokens);

/* Appends the result's floats to `result`. At least one token must have been added. */
Status pooler_finish(const Pooler *pooler, PoolingMode mode, Buffer *result);

/* An upper bound on the bytes that a pooler and its result allocate. */
size_t pooler_size(size_t width);

void pooler_free(Pooler *pooler);
