/* Ministral 3 scales a query up with its position, to keep attention sharp in a long context. */
#pragma once

#include <math.h>

#include "common/dtype.h"

/* A zeroed growth leaves queries as they are. */
typedef struct {
    float rate;
    uint32_t period; /* The factor changes only at the multiples of this position. */
} QueryGrowth;

HOST_AND_DEVICE static inline float query_factor(QueryGrowth growth, uint32_t position)
{
    uint32_t periods = growth.period > 0 ? position / growth.period : 0;

    return periods > 0 ? 1 + growth.rate * logf((float)(1 + periods)) : 1;
}
