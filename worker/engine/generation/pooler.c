#include "worker/engine/generation/pooler.h"

#include <math.h>

static Status start(Pooler *pooler, PoolingMode mode, size_t width)
{
    TRY(buffer_reserve(&pooler->totals, width * sizeof(double)));
    pooler->totals.size = width * sizeof(double);

    double *totals = (double *)pooler->totals.data;
    for (size_t index = 0; index < width; index++) {
        totals[index] = mode == POOLING_MAX ? -INFINITY : 0;
    }
    return success();
}

Status pooler_add(Pooler *pooler, PoolingMode mode, TokenValues tokens)
{
    TRY(pooler->totals.size == 0 ? start(pooler, mode, tokens.width) : success());
    double *totals = (double *)pooler->totals.data;

    for (size_t token = 0; token < tokens.count; token++) {
        const float *values = tokens.values + token * tokens.width;
        double weight =
            mode == POOLING_WEIGHTED_MEAN ? (double)(tokens.first_position + token + 1) : 1;

        for (size_t index = 0; index < tokens.width; index++) {
            totals[index] = mode == POOLING_MAX ? fmax(totals[index], values[index])
                                                : totals[index] + weight * values[index];
        }
        pooler->weight += weight;
    }
    return success();
}

Status pooler_finish(const Pooler *pooler, PoolingMode mode, Buffer *result)
{
    const double *totals = (const double *)pooler->totals.data;
    size_t width = pooler->totals.size / sizeof(double);
    double divisor = mode == POOLING_MAX                ? 1
                     : mode == POOLING_MEAN_SQRT_LENGTH ? sqrt(pooler->weight)
                                                        : pooler->weight;

    TRY(buffer_reserve(result, width * sizeof(float)));
    for (size_t index = 0; index < width; index++) {
        float value = (float)(totals[index] / divisor);

        TRY(buffer_append(result, &value, sizeof value));
    }
    return success();
}

/* Each of the two Buffers ends in a NUL. */
size_t pooler_size(size_t width)
{
    return width > 0 ? width * (sizeof(double) + sizeof(float)) + 2 : 0;
}

void pooler_free(Pooler *pooler)
{
    buffer_free(&pooler->totals);
}
