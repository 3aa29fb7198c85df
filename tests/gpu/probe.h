/*
 * A back end that runs another's operations one at a time, and looks at the output of each.
 *
 * On the CPU it records them. On the GPU it then compares each with the record, and puts the record
 * in its place. So errors do not add up, and a fault is laid at the operation that made it.
 */
#pragma once

#include "common/buffer.h"
#include "kernels/backend.h"

/* The largest relative L2 error of a row, for each kind of operation. */
typedef struct {
    double linear; /* Experts count here too. */
    double attention;
    double others;
} Errors;

typedef struct {
    Backend table; /* Only for passes. */
    Backend *inner;

    Buffer *record;
    bool is_recording;
    size_t cursor;
    Errors allowed;
    Errors found;

    Computation computation;
    Sampled *sampled;
    Status status;
} Probe;

/* It records if `record` is empty. */
Probe probe_start(Backend *inner, Buffer *record, Errors allowed);

/* Raises `largest` to that of any row, and fails if one is over `allowed` or NaN. */
Status compare_rows(const float *actual, const float *expected, size_t rows, size_t width,
                    double allowed, double *largest);
