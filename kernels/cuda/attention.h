/* The host's side of attention. */
#pragma once

#include "kernels/cuda/device/attention/launches.h"
#include "kernels/cuda/plan_writer.h"
#include "kernels/cuda/scratch.h"

/* All pointers in the next two structs are device memory. */
typedef struct {
    void *narrow_queries;
    Partials partials;
} AttentionScratch;

/* What the layers of one page table attend to. */
typedef struct {
    const Token *tokens;
    const Run *decoded; /* The sequences that have at most MAX_DECODE_TOKENS in this pass. */
    uint32_t decoded_count;
    const Run *prefilled; /* The other sequences, cut into runs. */
    uint32_t prefilled_count;
    uint32_t prefilled_tokens;
} AttentionPlan;

AttentionScratch attention_scratch(const PassLimits *limits, Scratch *scratch);

/* An upper bound on the bytes of one AttentionPlan's arrays. */
size_t attention_plan_capacity(const PassLimits *limits);

/* `tokens` must be an array that `writer` has claimed. */
AttentionPlan attention_plan_write(PlanWriter *writer, const Token *tokens, uint32_t count);

void cuda_attention(Backend *backend, const Attention *attention);
