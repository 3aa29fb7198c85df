/* What sampling's kernels are told. */
#pragma once

#include "kernels/cuda/device/launches.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
    uint32_t count;
    const SamplerSettings *samplers; /* Their masks and adjustments are device memory too. */
    const float *logits;
    uint32_t vocab_size;
    float *adjusted; /* Scratch, as large as the logits. */
    Sampled *sampled;
} SampleLaunch;

cudaError_t launch_sample(const SampleLaunch *sample, Queue queue);

#ifdef __cplusplus
}
#endif
