/* The host's side of sampling and scoring. */
#pragma once

#include "kernels/cuda/scratch.h"

/* All device memory. */
typedef struct {
    Sampled *sampled; /* The results, for each output. */
    float *adjusted;  /* Copies of logits. */
} SamplingScratch;

SamplingScratch sampling_scratch(const PassLimits *limits, Scratch *scratch);

void cuda_sample(Backend *backend, const Sample *sample);
