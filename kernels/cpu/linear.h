/* Runs several Linears at once, with no more waits among the threads than one would need. */
#pragma once

#include "kernels/cpu/projection.h"

typedef enum {
    STAGE_ROWS,
    STAGE_BLOCKS,
    STAGE_COUNT,
} Stage;

/* One of the Linears that run together. The caller sets only `linear`. */
typedef struct {
    Linear linear;
    Projection projection;
    size_t first_tasks[STAGE_COUNT]; /* In each stage, the Linears' tasks are numbered in a row. */
} JoinedLinear;

/*
 * The Linears all have the same shape but for their rows. They have no input orders and no token
 * rows, and a gate and its up come as two parts.
 */
void cpu_linears(const Cpu *cpu, JoinedLinear *linears, size_t count);
