/* Reorders and rounds a Linear's input, where its base matrices need that. */
#pragma once

#include "kernels/cpu/cpu.h"

/* A Linear, and the scratch space for the copies of its input. */
typedef struct {
    const Linear *linear;
    float *reordered;
    RoundedGroup *rounded;
} Inputs;

/*
 * `rows_before` counts the rows of the Linears that run together with this one and come before it.
 * Linears that run together have no input orders.
 */
Inputs inputs_of(const Cpu *cpu, const Linear *linear, size_t rows_before);

/* Whether any part needs `inputs_prepare`. */
bool inputs_need_preparing(const Linear *linear);
void inputs_prepare(const Inputs *inputs, const Routines *routines, Range rows);

/* Sets a product's input to what the part's base matrix multiplies, from `first_row` on. */
void inputs_point(const Inputs *inputs, size_t part, size_t first_row, Product *product);
