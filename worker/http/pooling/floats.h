/* Writes many floats into a response, so that a client reads back exactly the same bits. */
#pragma once

#include "common/buffer.h"

/* Appends a JSON list. The values must be finite. */
Status append_float_list(Buffer *buffer, const float *values, size_t count);

/* Appends a JSON string, which is the base64 of the floats' little-endian bytes. */
Status append_float_base64(Buffer *buffer, const float *values, size_t count);
