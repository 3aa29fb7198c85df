#include "kernels/cuda/sampling.h"

#include "kernels/cuda/state.h"

SamplingScratch sampling_scratch(const PassLimits *limits, Scratch *scratch)
{
    size_t slices = limits->outputs * divide_up(limits->vocab_size, VOCABULARY_SLICE);
    SamplingScratch claimed = {0};

    claimed.sampled = scratch_claim(scratch, limits->outputs * sizeof(Sampled));
    claimed.summaries = scratch_claim(scratch, slices * sizeof(SliceSummary));
    claimed.bins = scratch_claim(scratch, slices * sizeof(SliceBins));
    claimed.binned = scratch_claim(scratch, limits->outputs * limits->vocab_size * sizeof(float));
    return claimed;
}

void cuda_sample(Backend *backend, const Sample *sample)
{
    Cuda *cuda = cuda_of(backend);
    SampleLaunch launch = {
        .count = cuda->plan.outputs.count,
        .samplers = cuda->plan.samplers,
        .logits = sample->logits,
        .vocab_size = (uint32_t)sample->vocab_size,
        .splits_vocabulary = cuda->tuning.splits_vocabulary,
        .scratch = cuda->sampling,
    };

    cuda_note_launch(cuda, launch_sample(&launch, cuda_queue(cuda)));
}
