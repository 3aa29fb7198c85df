/* What all attention kernels share. */
#pragma once

#include "kernels/cuda/device/attention/launches.h"
#include "kernels/cuda/device/packs.cuh"

/* Where a running maximum starts. It is finite, so that a masked score minus it is no NaN. */
constexpr float NO_SCORE = -1e30F;

/* Softmax's numerator for a score that is `below` the largest, before scaling by the head's size.
 */
DEVICE float softmax_weight(float below, uint32_t head_size)
{
    return exp2f(below * ((float)M_LOG2E / sqrtf((float)head_size)));
}

DEVICE uint32_t first_key_in_view(const AttendLaunch &attend, uint32_t position)
{
    return attend.window > 0 && position >= attend.window ? position + 1 - attend.window : 0;
}

HOST_AND_DEVICE inline uint32_t queries_per_kv_head(const AttendLaunch &attend)
{
    return attend.query_heads / attend.kv.head_count;
}

DEVICE uint32_t projected_width(const AttendLaunch &attend)
{
    return (attend.query_heads + 2 * attend.kv.head_count) * attend.kv.head_size;
}

DEVICE const float *query_of(const AttendLaunch &attend, size_t token, size_t head)
{
    return attend.projected + token * projected_width(attend) + head * attend.kv.head_size;
}
