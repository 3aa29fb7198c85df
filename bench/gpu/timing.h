/* Times pieces of work by the host's clock, in turns, so that drift affects them equally. */
#pragma once

#include <stddef.h>

#include "common/status.h"

/* One piece of work to be timed. `run` returns once the GPU has finished. */
typedef struct {
    Status (*run)(void *context);
    void *context;
} Contender;

typedef struct {
    size_t uncounted;
    size_t counted;
} Rounds;

/* Gives each contender's median, in seconds. */
Status time_in_turns(const Contender *contenders, size_t count, Rounds rounds, double *medians);

/* Sorts the values and returns their median. There must be at least one. */
double median_of(double *values, size_t count);
