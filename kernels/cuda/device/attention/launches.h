/* What attention's kernels are told. */
#pragma once

#include "kernels/cuda/device/launches.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Consecutive tokens of one sequence. */
typedef struct {
    uint32_t first;
    uint32_t count;
} Run;

typedef struct {
    const Token *tokens;
    uint32_t count;
    RowSites sites;
    KvLayer kv;
    const uint32_t *pages;
    uint32_t query_heads;
    SiteVector query_norm;
    SiteVector key_norm;
    float epsilon;
    const float *rotations;
    float *projected;
} StoreLaunch;

typedef struct {
    const Token *tokens;
    const Run *runs;
    uint32_t count; /* Of runs; for launch_attend_any, of tokens. */
    KvLayer kv;
    const uint32_t *pages;
    uint32_t query_heads;
    uint32_t window;
    const float *projected;
    Activations output;

    /* For decode, each by [run, query head, split]. */
    uint32_t splits;
    float *partial_sums;    /* A head's worth. */
    float *partial_softmax; /* The largest score, and the sum of the weights. */
} AttendLaunch;

cudaError_t launch_rotate_and_store(const StoreLaunch *store, Queue queue);

static inline bool suits_tensor_cores(const KvLayer *kv)
{
    return kv->dtype != DTYPE_F32 && (kv->head_size == 64 || kv->head_size == 128);
}

/* For pools that suit tensor cores: runs of one token, and of up to TILE_TOKENS. */
cudaError_t launch_attend_decode(const AttendLaunch *attend, Queue queue);
cudaError_t launch_attend_prefill(const AttendLaunch *attend, Queue queue);

cudaError_t launch_attend_any(const AttendLaunch *attend, Queue queue);

#ifdef __cplusplus
}
#endif
