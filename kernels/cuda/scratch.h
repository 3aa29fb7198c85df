/* The kernels' scratch memory is laid out twice: first with a NULL `base`, only to measure it. */
#pragma once

#include "common/sizes.h"
#include "kernels/backend.h"

typedef struct {
    char *base;
    size_t used;
} Scratch;

static inline void *scratch_claim(Scratch *scratch, size_t size)
{
    void *data = scratch->base != NULL ? scratch->base + scratch->used : NULL;

    scratch->used += round_up(size, DEVICE_ALIGNMENT);
    return data;
}
