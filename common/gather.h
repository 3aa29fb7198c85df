/* Copies elements that lie at even distances, such as a column of a matrix. */
#pragma once

#include "common/dtype.h"

/* The size is a constant in each call, so that a copy compiles to one move. */
static inline void copy_spaced(char *target, const char *source, size_t count, size_t step,
                               size_t size)
{
    for (size_t index = 0; index < count; index++) {
        memcpy(target + index * size, source + index * step * size, size);
    }
}

/* Copies every `step`th element of `source` to `target`, until that has `count`. */
static inline void gather_elements(DType dtype, char *target, const char *source, size_t count,
                                   size_t step)
{
    if (step == 1) {
        memcpy(target, source, count * dtype_size(dtype));
    } else if (dtype_size(dtype) == sizeof(float)) {
        copy_spaced(target, source, count, step, sizeof(float));
    } else {
        copy_spaced(target, source, count, step, sizeof(uint16_t));
    }
}
