/* A LogitAdjustment's arithmetic, for the host and for the GPU. */
#pragma once

#include <math.h>

#include "kernels/operands.h"

/* Adjusted logits are clamped to this, so that the difference of any two stays finite. */
#define LARGEST_ADJUSTED 1e37F

HOST_AND_DEVICE static inline float adjusted(float logit, const LogitAdjustment *adjustment)
{
    logit += adjustment->bias;
    logit = logit > 0 ? logit / adjustment->factor : logit * adjustment->factor;
    return fminf(fmaxf(logit - adjustment->penalty, -LARGEST_ADJUSTED), LARGEST_ADJUSTED);
}
