/* The host's side of sampling and scoring. */
#pragma once

#include "kernels/cuda/device/sampling/launches.h"
#include "kernels/cuda/scratch.h"

SamplingScratch sampling_scratch(const PassLimits *limits, Scratch *scratch);

void cuda_sample(Backend *backend, const Sample *sample);
