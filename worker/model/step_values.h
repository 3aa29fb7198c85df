/* What gRPC's Step and the C library share for rows that give floats instead of tokens. */
#pragma once

#include "worker/engine/step.h"

/*
 * Reads a row's `kind` and `no_output`. The numbers of the kinds are the same in worker.proto and
 * in polylora.h: 0 for a token, 1 for the hidden state, and 2 for scores.
 */
Status step_readout_of(int kind, bool no_output, Readout *readout);

/* The most floats that all rows can give. step_count_outputs must have accepted the step. */
size_t step_value_capacity(const Engine *engine, const Step *step);

/* Gives each row its part of `values`, which has room for step_value_capacity floats. */
void step_place_values(const Engine *engine, Step *step, float *values);
