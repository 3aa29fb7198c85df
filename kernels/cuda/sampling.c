#include "kernels/cuda/sampling.h"

#include "kernels/cuda/device/sampling/launches.h"
#include "kernels/cuda/state.h"

SamplingScratch sampling_scratch(const PassLimits *limits, Scratch *scratch)
{
    SamplingScratch claimed = {0};

    claimed.sampled = scratch_claim(scratch, limits->outputs * sizeof(Sampled));
    claimed.adjusted = scratch_claim(scratch, limits->outputs * limits->vocab_size * sizeof(float));
    return claimed;
}

void cuda_sample(Backend *backend, const Sample *sample)
{
    Cuda *cuda = cuda_of(backend);
    SampleLaunch launch = {cuda->plan.outputs.count, cuda->plan.samplers,
                           sample->logits,           (uint32_t)sample->vocab_size,
                           cuda->sampling.adjusted,  cuda->sampling.sampled};

    cuda_note_launch(cuda, launch_sample(&launch, cuda_queue(cuda)));
}
