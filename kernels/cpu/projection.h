/* One Linear as numbered tasks. linear.c gives them to the threads. */
#pragma once

#include "kernels/cpu/blocks.h"
#include "kernels/cpu/inputs.h"

typedef struct {
    const Cpu *cpu;
    const Linear *linear;
    size_t input_width;
    Inputs inputs;
    float *shrunk; /* The products with LoRA's A, as [part, row, SHRUNK_STRIDE]. */

    size_t task_rows;
    size_t rows_task_count; /* It is 0 if the rows need no preparing. */
    Blocks blocks;

    /* Only the gate is cut into blocks, and each task computes the up's block too. */
    bool pairs_parts;

    /* These say what any row needs beyond the base product. What none needs is skipped. */
    bool has_lora;
    bool has_own_weights;
    bool has_gain_or_bias;
    bool has_token_rows;
    bool prepares_inputs;
} Projection;

/* Cuts a Linear into tasks for this many threads. `rows_before` is as for inputs_of. */
void projection_start(Projection *projection, const Cpu *cpu, const Linear *linear, size_t threads,
                      size_t rows_before);

/*
 * These are the three kinds of task. All of one kind must end before any of the next kind starts.
 * `next` is what the thread will multiply after this block.
 */
void projection_prepare_rows(const Projection *projection, size_t task);
void projection_compute_block(const Projection *projection, size_t task, size_t thread,
                              Panels next);
void projection_replace_token_rows(const Projection *projection, size_t row, size_t thread);
