/* What sampling's kernels are told, and what they leave for each other. */
#pragma once

#include "kernels/cuda/device/launches.h"

#ifdef __cplusplus
extern "C" {
#endif

enum {
    VOCABULARY_SLICE = 4096, /* Tokens. */
    MAX_LOGIT_BINS = 256,
};

/* What a row needs to know of one slice. SortKey and masses are explained in slice.cuh. */
typedef struct {
    /* Of the model's own logits. */
    float total;   /* Of exp(logit - the slice's largest). NaN if any logit is not finite. */
    uint32_t rank; /* The tokens that are at least as likely as the scored one. */
    uint64_t likeliest[MAX_TOP_LOGPROBS]; /* SortKeys: `top_count` of them, and at least one. */

    /* Of the candidates: the allowed tokens, with adjusted logits. */
    uint64_t best;  /* A SortKey. */
    uint64_t mass;  /* After min-p. The draw takes off what top-k and top-p rule out. */
    float smallest; /* Only for top-k and top-p. */
} SliceSummary;

/* For each bin, and for the end of the last: the slice's candidates in all earlier bins. */
typedef struct {
    uint64_t mass_before[MAX_LOGIT_BINS + 1];
    uint32_t count_before[MAX_LOGIT_BINS + 1];
} SliceBins;

/* All device memory. */
typedef struct {
    Sampled *sampled;        /* The results, for each output. */
    SliceSummary *summaries; /* [output, slice] */
    SliceBins *bins;         /* [output, slice] */
    float *binned;           /* [output, token]: each slice's candidates' logits, bin after bin. */
} SamplingScratch;

typedef struct {
    uint32_t count;
    const SamplerSettings *samplers; /* Their masks and adjustments are device memory too. */
    const float *logits;
    uint32_t vocab_size;
    bool splits_vocabulary; /* If not, one block takes all of a row's slices in turn. */
    SamplingScratch scratch;
} SampleLaunch;

cudaError_t launch_sample(const SampleLaunch *sample, Queue queue);

#ifdef __cplusplus
}
#endif
