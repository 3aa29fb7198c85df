/* Runs one operation as a pass of its own. */
#pragma once

#include "kernels/backend.h"

/* Set one of these. */
typedef struct {
    const Embed *embed;
    const Rotations *rotations;
    const Norm *norm;
    const Linear *linear;
    const Experts *experts;
    const Attention *attention;
    const Gate *gate;
    const Merge *merge;
    const Recurrence *recurrence;
    const Gather *gather;
    const ScaleLogits *scale_logits;
    const Sample *sample;
    const ReadOut *read_out;
} Operation;

Status run_operation(Backend *backend, const Plan *plan, Operation operation, Sampled *sampled);
