/* Converts a matrix's rows to the lines of device/layout.h and back, on the host. */
#pragma once

#include "common/tensor.h"
#include "kernels/cuda/device/layout.h"

/*
 * These are for a matrix with a line for each row. `lines` is zeroed, and starts at `rows.first`.
 */
void lines_write_rows(const Matrix *matrix, TensorRows rows, char *lines);
void lines_read_row(const Matrix *matrix, const char *line, float *values);

/* Writes rows of a MATRIX_EXPAND, whose lines are columns and are `stride` bytes apart. */
void lines_write_columns(const Matrix *matrix, TensorRows rows, char *lines, size_t stride);
