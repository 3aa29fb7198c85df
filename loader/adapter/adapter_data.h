/* A validated adapter as plain data. Its tensors are in memory. */
#pragma once

#include "common/buffer.h"
#include "common/digest.h"
#include "common/tensor.h"

/* What an adapter does to one module. A zeroed update does nothing. */
typedef struct {
    Tensor lora_a;
    Tensor lora_b;
    float scale;
    Tensor lora_b_bias; /* Is added to B A x before the scale is applied. */
    Tensor magnitude;   /* DoRA's trained length for each output. */

    Tensor weight; /* This tensor and the next two replace the base's values. */
    Tensor bias;
    Tensor token_rows;
    IdList token_ids; /* The rows of the weight that `token_rows` replace. */
} ModuleUpdate;

typedef struct {
    ModuleUpdate *updates; /* Indexed by site. */
    size_t site_count;

    /* An activated LoRA applies from the last place where a prompt has these tokens. */
    IdList invocation;

    Digest digest;
} AdapterData;

/*
 * Returns the digest's first eight bytes as a big-endian number, or 1 in place of 0, which is the
 * base model's handle.
 */
static inline uint64_t adapter_handle(const Digest *digest)
{
    uint64_t handle = 0;

    for (size_t index = 0; index < sizeof handle; index++) {
        handle = handle << 8 | digest->bytes[index];
    }
    return handle != 0 ? handle : 1;
}
