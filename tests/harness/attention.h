/* Attention over one random sequence, by plain loops in double precision. */
#pragma once

#include "kernels/operands.h"

#define HEAD_NORM_EPSILON 0.05F /* It is large enough that leaving it out would show. */

typedef struct {
    size_t query_heads;
    size_t kv_heads;
    size_t head_size;
    size_t window;
    float cap;       /* With one, the scale is not the usual either. */
    bool is_fp8;     /* The pool then has codes, whatever type a test asks for. */
    size_t unturned; /* The dimensions that RoPE leaves alone. */
    QueryGrowth growth;
    bool has_sinks;
    bool has_norms; /* Queries and keys have them. */
    bool normalizes_values;
    bool has_gates;
    Projected projects;
} Heads;

typedef struct {
    Heads heads;
    size_t length;
    size_t width;
    float *projected; /* [length, width] */
    const float *frequencies;

    /* Each of these is NULL unless `heads` asks for it. */
    const float *query_norm;
    const float *key_norm;
    const float *sinks;

    /* Each token's queries, keys and values, after norms, RoPE and any rounding to FP8. */
    double *prepared;
} Problem;

float scale_of(Heads heads);

static inline size_t output_width(Heads heads)
{
    return heads.query_heads * heads.head_size;
}

/* Heads are numbered across queries, keys and values. */
float *projected_head(const Problem *problem, size_t position, size_t head);

Problem make_problem(Heads heads, size_t length);

/* Returns the problem of a layer that has queries of its own, and the keys and values of `stored`.
 */
Problem share_keys_and_values(const Problem *stored);

/* Rounds one head as a pool in FP8 does. */
void round_to_fp8(double *numbers, size_t count);

/* Checks the outputs of `count` tokens from position `first` on. `dtype` is the pool's. */
void check_tokens(const Problem *problem, DType dtype, size_t first, size_t count,
                  const float *actual);
