/*
 * Times one operation of a decode step. It takes tens of microseconds, as a launch and a wait do.
 * So one graph repeats it many times, and the time of a pass with no operation is taken off.
 */
#pragma once

#include "bench/gpu/bench.h"

typedef struct {
    Plan plan;

    /* Neighbouring repeats must read different memory, or L2 would serve them. */
    void (*issue)(Bench *bench, size_t repeat);
} Repeated;

/* A plan of base rows at position 0 that sample greedily. */
Plan decode_plan(size_t rows);

Status time_repeated(Bench *bench, const Repeated *operation, Rounds rounds, double *seconds);
