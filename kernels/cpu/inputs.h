/* Reorders and rounds a Linear's input, where its base matrices need that. */
#pragma once

#include "kernels/cpu/cpu.h"

/* Whether any part needs `inputs_prepare`. */
bool inputs_need_preparing(const Linear *linear);
void inputs_prepare(const Cpu *cpu, const Linear *linear, Range rows);

/* Sets a product's input to what the part's base matrix multiplies, from `first_row` on. */
void inputs_point(const Cpu *cpu, const Linear *linear, size_t part, size_t first_row,
                  Product *product);
