/* What all attention kernels share. */
#pragma once

#include "kernels/cuda/device/attention/launches.h"
#include "kernels/cuda/device/packs.cuh"

/* Where a running maximum starts. It is finite, so that a masked score minus it is no NaN. */
constexpr float NO_SCORE = -1e30F;

/* Turns the product of a query and a key into the power of 2 that softmax takes. */
DEVICE float score_scale(uint32_t head_size)
{
    return (float)M_LOG2E / sqrtf((float)head_size);
}

/* Positions in a sequence. */
struct KeyRange {
    uint32_t first;
    uint32_t end;

    DEVICE bool has(uint32_t key) const
    {
        return key - first < end - first; /* An earlier key wraps around. */
    }

    DEVICE bool meets_page(uint32_t first_key) const
    {
        return first_key < end && first_key + PAGE_TOKENS > first;
    }
};

DEVICE KeyRange keys_in_view(const Attending &attend, uint32_t position)
{
    bool slides = attend.window > 0 && position >= attend.window;

    return {slides ? position + 1 - attend.window : 0, position + 1};
}
