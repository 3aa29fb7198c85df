/* A validated adapter as plain data. Its tensors are in memory, or streamed from there. */
#pragma once

#include "common/buffer.h"
#include "common/digest.h"
#include "loader/model/model_table.h"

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
    struct ExpertStack *stacks;   /* What the factors of experts are streamed from, as a list. */
    struct JoinedFactors *joined; /* The factors that split_qkv.h has made, as a list. */
} AdapterData;

/* At a stack of experts, A has this many rows for each expert. */
static inline size_t update_rank(const ModuleUpdate *update)
{
    return update->lora_b.columns;
}

/* Whether a site is the experts' up projection, and has the very A of their gate before it. */
static inline bool shares_gate_a(const AdapterData *adapter, const ModelTable *table, size_t site)
{
    if (table->modules[site].kind != MODULE_EXPERT_UP) {
        return false;
    }

    const Tensor *gate = &adapter->updates[site - 1].lora_a;
    const Tensor *up = &adapter->updates[site].lora_a;
    return up->data == gate->data && up->source == gate->source && up->rows == gate->rows;
}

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
