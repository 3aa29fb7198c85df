/* Packs a row of a MATRIX_QUANTIZED, as layout.h describes it. */
#pragma once

#include "kernels/operands.h"

/* `source` is of the matrix's type, and finite. */
void quantize_row(const Matrix *matrix, size_t row, const void *source);
