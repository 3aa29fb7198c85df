/* The host's side of a mixture of experts. */
#pragma once

#include "kernels/cuda/device/experts/launches.h"
#include "kernels/cuda/scratch.h"

/* All of this is device memory. The last four have a row for each slot. */
typedef struct {
    Routing lists; /* Only its lists are set. */
    void *inputs;
    float *gates_and_ups;
    void *gated;
    float *outputs;
} ExpertScratch;

static inline size_t most_slots(const PassLimits *limits)
{
    return limits->tokens * limits->mixture.chosen;
}

ExpertScratch expert_scratch(const PassLimits *limits, Scratch *scratch);

void cuda_experts(Backend *backend, const Experts *experts);
