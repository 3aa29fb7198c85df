/* Reads a matrix that was saved quantised as CodedRows, with its columns in `input_order`. */
#pragma once

#include "loader/quantized/packed.h"

/* For one that is settled. Its tensors are in memory meanwhile, since most are transposed. */
Status packed_read_rows(const Packed *packed, TensorSink sink);
