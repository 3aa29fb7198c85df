/* On the host: rows of a matrix to the lines of device/layout.h, and back. */
#pragma once

#include "common/tensor.h"
#include "kernels/cuda/device/layout.h"

/* For a matrix that has a line for each row. `lines` is zeroed, and starts at `rows.first`. */
void lines_write_rows(const Matrix *matrix, TensorRows rows, char *lines);
void lines_read_row(const Matrix *matrix, const char *line, float *values);

/* For a MATRIX_EXPAND, whose lines are `stride` bytes apart. */
void lines_write_columns(const Matrix *matrix, TensorRows rows, char *lines, size_t stride);
