/* What the base matrices of a Linear multiply: its input, perhaps reordered, perhaps rounded. */
#pragma once

#include "kernels/cpu/cpu.h"

/* Whether any part needs `inputs_prepare`. */
bool inputs_need_preparing(const Linear *linear);
void inputs_prepare(const Cpu *cpu, const Linear *linear, Range rows);

/* Points a product of the part's own matrix at its rows, from `first_row` on. */
void inputs_point(const Cpu *cpu, const Linear *linear, size_t part, size_t first_row,
                  Product *product);
