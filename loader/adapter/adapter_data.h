/* A validated adapter as plain data. Its tensors are in memory. */
#pragma once

#include "common/buffer.h"
#include "common/digest.h"
#include "common/tensor.h"

/* What an adapter does to one module. Zeroed, it does nothing. */
typedef struct {
    Tensor lora_a;
    Tensor lora_b;
    float scale;
    Tensor lora_b_bias; /* Added to B A x, before the scale. */
    Tensor magnitude;   /* DoRA's */

    Tensor weight; /* These stand in for the base's. */
    Tensor bias;
    Tensor token_rows;
    IdList token_ids; /* Which rows of the weight those are. */
} ModuleUpdate;

typedef struct {
    ModuleUpdate *updates; /* By site. */
    size_t site_count;
    IdList invocation; /* aLoRA: it applies from where a prompt last has these tokens. */
    Digest digest;
} AdapterData;

/* The digest's first eight bytes, big-endian. Zero means the base model, so it becomes one. */
static inline uint64_t adapter_handle(const Digest *digest)
{
    uint64_t handle = 0;

    for (size_t index = 0; index < sizeof handle; index++) {
        handle = handle << 8 | digest->bytes[index];
    }
    return handle != 0 ? handle : 1;
}
