/*
 * Folds spans into a query's result, in the order of their positions: this is online softmax.
 *
 * The result so far and each span have a largest score, and sums of weights and of weighted values
 * that are relative to it. Every kernel folds with these functions, so the bits do not depend on
 * which kernel did it.
 */
#pragma once

#include "kernels/cuda/device/attention/attention.cuh"

/*
 * The factors that rescale the fold and a span to their common maximum. If the query sees no key of
 * the span, `of_fold` is exactly 1 and the span's sums are zero.
 */
struct Shares {
    float of_fold;
    float of_span;

    DEVICE float mix(float fold_sum, float span_sum) const
    {
        return fmaf(fold_sum, of_fold, span_sum * of_span);
    }
};

DEVICE Shares shares_of(float fold_largest, float span_largest)
{
    float largest = fmaxf(fold_largest, span_largest);

    return {fast_exp2(fold_largest - largest), fast_exp2(span_largest - largest)};
}

/* Mixing in an empty span turns -0 into 0. Adding zero does the same where none was mixed in. */
DEVICE float weighted_mean(float sum, float total)
{
    return fmaf(sum, 1 / total, 0.0F);
}
