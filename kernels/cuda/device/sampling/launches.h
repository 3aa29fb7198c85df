/* The arguments of sampling's kernels, and the results that they leave for each other. */
#pragma once

#include "kernels/cuda/device/launches.h"

#ifdef __cplusplus
extern "C" {
#endif

enum {
    VOCABULARY_SLICE = 4096, /* The tokens in one slice. */
    MAX_LOGIT_BINS = 256,
};

/* What a row needs to know of one slice. SortKey and masses are explained in slice.cuh. */
typedef struct {
    /* These describe the model's own logits. */
    /* The sum of exp(logit - the slice's largest), or NaN if a logit is not finite. */
    float total;

    uint32_t rank; /* The tokens that are at least as likely as the scored one. */
    uint64_t likeliest[MAX_TOP_LOGPROBS]; /* SortKeys: `top_count` of them, and at least one. */

    /* These describe the candidates, which are the allowed tokens with their adjusted logits. */
    uint64_t best;  /* The SortKey of the likeliest candidate. */
    uint64_t mass;  /* Their mass after min-p. The draw takes off what top-k and top-p rule out. */
    float smallest; /* The lowest logit. It is set only for top-k and top-p. */
} SliceSummary;

/*
 * For each bin, and for the end of the last, the mass and count of the candidates in earlier bins.
 */
typedef struct {
    uint64_t mass_before[MAX_LOGIT_BINS + 1];
    uint32_t count_before[MAX_LOGIT_BINS + 1];
} SliceBins;

/* All these pointers are device memory. */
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
    bool splits_vocabulary; /* If false, one block takes all of a row's slices in turn. */
    SamplingScratch scratch;
} SampleLaunch;

cudaError_t launch_sample(const SampleLaunch *sample, Queue queue);

#ifdef __cplusplus
}
#endif
