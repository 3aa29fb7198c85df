/* Reads a matrix that was saved quantised as CodedRows, with its columns in `input_order`. */
#pragma once

#include "loader/quantized/packed.h"

/*
 * packed_settle() must have succeeded. The matrix's tensors are held in memory during the call,
 * since most layouts are transposed.
 */
Status packed_read_rows(const Packed *packed, TensorSink sink);
