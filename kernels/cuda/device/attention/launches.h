/* The arguments of attention's kernels. */
#pragma once

#include "kernels/cuda/device/attention/pages.h"
#include "kernels/cuda/device/launches.h"

#ifdef __cplusplus
extern "C" {
#endif

enum {
    SPAN_KEYS = 128,  /* The keys that share a softmax. A span starts at a multiple of this. */
    RUN_TOKENS = 256, /* The most tokens in a Run of prefill. */

    /* The shared memory that the kernels for heads of 256 and of 512 need. */
    SHARED_FOR_256 = 146 * 1024,
    SHARED_FOR_512 = 152 * 1024,
};

/* Consecutive tokens of one sequence. */
typedef struct {
    uint32_t first; /* The first token's index in the pass. */
    uint32_t count;
    uint32_t position; /* The first token's position in the sequence. */
    uint32_t page_table;
} Run;

typedef struct {
    const Token *tokens;
    uint32_t count;
    RowSites sites;
    LayerPages kv;
    const uint32_t *pages;
    uint32_t query_heads;
    QueryGrowth query_growth;
    SiteVector query_norm;
    SiteVector key_norm;
    bool normalizes_values;
    float epsilon;
    float score_scale; /* As in Attending. */
    uint32_t rotary_size;
    const float *rotations;
    float *projected;
    uint32_t projected_width; /* These four are as in kernels/operands/attention.h. */
    uint32_t query_stride;
    uint32_t stored_heads;
    uint32_t value_distance;
    void *narrow_queries; /* If it is NULL, the queries are rotated in place. */
} StoreLaunch;

/* The arguments that all attention kernels share. */
typedef struct {
    LayerPages kv;
    const uint32_t *pages;
    uint32_t query_heads;
    uint32_t group; /* The query heads of one KV head. */
    uint32_t window;

    /* A query's product with a key, times this, is the exponent of 2 in the softmax. */
    float score_scale;
    float cap; /* The soft cap on that exponent, or zero for none. */
    SiteVector sinks;
    RowSites sites;
    Activations output;

    /*
     * The queries for tensor cores: [token, head], in `kv.dtype`, and multiplied by score_scale.
     */
    const void *narrow_queries;
} Attending;

typedef struct {
    Attending attend;
    const Token *tokens;
    uint32_t count;
    const float *projected;
    uint32_t projected_width;
    uint32_t query_stride;
} AttendAnyLaunch;

typedef struct {
    uint32_t count;
    uint32_t head_size;
    const float *projected;
    uint32_t projected_width;
    const float *ungated; /* It may be the floats of `output`. */
    Activations output;
} GateHeadsLaunch;

typedef struct {
    Attending attend;
    const Run *runs;
    uint32_t count;
    uint32_t token_count; /* The tokens of all runs together. */
} PrefillLaunch;

/* The results of single spans, by [row, span, token, query head], until they are folded. */
typedef struct {
    float *sums;    /* One float for each dimension of a head. */
    float *softmax; /* The largest score, and the total of the weights. */
    uint32_t room;  /* The pairs of a span and a token that fit. With none, no row is split. */
} Partials;

typedef struct {
    Attending attend;

    /* Rows without tokens may come last. */
    const Run *rows;
    uint32_t count;
    Partials partials;
    bool follows_prefill; /* A row may see keys that another row or run stores in this pass. */
} DecodeLaunch;

cudaError_t launch_rotate_and_store(const StoreLaunch *store, Queue queue);

/* Heads of 256 and 512 need more shared memory than the 99 KiB of sm_86 and sm_89. */
static inline bool suits_tensor_cores(const LayerPages *kv, uint32_t most_shared)
{
    uint32_t size = kv->head_size;

    return dtype_size(kv->dtype) == 2 && (size == 64 || size == 96 || size == 128 ||
                                          (size == 256 && most_shared >= SHARED_FOR_256) ||
                                          (size == 512 && most_shared >= SHARED_FOR_512));
}

/*
 * With heads of 512, prefill's 128 queries and a span of keys do not fit the shared memory
 * together. The kernel for decode then takes prefill's runs as rows.
 */
static inline bool suits_prefill_kernel(const LayerPages *kv)
{
    return kv->head_size < 512;
}

/* These three need suits_tensor_cores. The fold finishes the rows whose keys decode has split. */
cudaError_t launch_attend_prefill(const PrefillLaunch *prefill, Queue queue);
cudaError_t launch_attend_decode(const DecodeLaunch *decode, Queue queue);
cudaError_t launch_fold_spans(const DecodeLaunch *decode, Queue queue);

cudaError_t launch_attend_any(const AttendAnyLaunch *any, Queue queue);
cudaError_t launch_gate_heads(const GateHeadsLaunch *gate, Queue queue);

#ifdef __cplusplus
}
#endif
