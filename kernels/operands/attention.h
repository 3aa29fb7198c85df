/* The KV pool, and the operands of attention. */
#pragma once

#include "common/query_growth.h"
#include "kernels/operands/weights.h"

/* Pages of one size, back to back. Any page may serve any page table, and hold any bytes before. */
typedef struct {
    DeviceMemory memory;
    DType dtype;
    bool is_fp8; /* The pool holds codes, as in fp8.h. They widen to `dtype`, which is then f16. */
    size_t page_size; /* In bytes: see the back end's `kv_page_size`. */
    size_t page_count;
} KvPool;

/* One layer's keys and values. Within a page, they are in the back end's own layout. */
typedef struct {
    size_t head_count;
    size_t head_size;
    size_t table;  /* The index of the page table that lists the layer's pages. */
    size_t offset; /* The `kv_layer_size` of all the layers before this one in those pages. */
} KvLayer;

static inline char *kv_page(const KvPool *pool, size_t page)
{
    return (char *)pool->memory.data + page * pool->page_size;
}

/* Returns the name that --kv-dtype has for the pool's type. */
static inline const char *kv_type_name(const KvPool *pool)
{
    return pool->is_fp8 ? "fp8" : dtype_name(pool->dtype);
}

/* What a layer projects for each token. The heads of each kind lie side by side, in this order. */
typedef enum {
    PROJECTED_QKV,
    PROJECTED_QK, /* A value is its key, as that is before its norm and RoPE. */
    PROJECTED_Q,  /* Nothing is stored. An earlier layer of the same pass has filled the cache. */
} Projected;

/*
 * Normalises each query and key head if there are weights for that, applies RoPE, stores keys and
 * values in the pool, and attends causally.
 */
typedef struct {
    const KvPool *pool;
    KvLayer cache;
    size_t query_heads;
    size_t window; /* A token sees this many keys, its own included; 0 for all. */
    float scale;   /* A key's score is its product with the query, times this. */
    float cap;     /* Unless it is zero, a score becomes cap * tanh(score / cap). */
    QueryGrowth query_growth;
    SiteVector query_norm;
    SiteVector key_norm;
    bool normalizes_values; /* Each value head gets an RMS norm without weights. */
    float epsilon;

    /*
     * For each query head, one more score in its softmax, which has no value. Neither `scale` nor
     * `cap` applies to it.
     */
    SiteVector sinks;

    size_t rotary_size;     /* RoPE turns this many of a head's dimensions, the first ones. */
    const float *rotations; /* device, from Rotations */
    Projected projects;

    /* In `projected`, a gate follows each query head. Its sigmoid multiplies the head's output. */
    bool has_gates;
    float *projected; /* device; overwritten */
    float *output;    /* device */
} Attention;

/* Returns how many KV heads the layer stores for each token. */
static inline size_t stored_heads(const Attention *attention)
{
    return attention->projects == PROJECTED_Q ? 0 : attention->cache.head_count;
}

/* Returns how many floats of `projected` lie between the start of a query and that of the next. */
static inline size_t query_stride(const Attention *attention)
{
    return (attention->has_gates ? 2 : 1) * attention->cache.head_size;
}

/* Returns how many floats of `projected` lie between the start of a key and that of its value. */
static inline size_t value_distance(const Attention *attention)
{
    const KvLayer *cache = &attention->cache;

    return attention->projects == PROJECTED_QKV ? cache->head_count * cache->head_size : 0;
}

/* Returns the floats of one token in `projected`. */
static inline size_t projected_width(const Attention *attention)
{
    return attention->query_heads * query_stride(attention) +
           stored_heads(attention) * attention->cache.head_size + value_distance(attention);
}

/* For each token, the cosines and then the sines of position * frequency, times `amplitude`. */
typedef struct {
    const float *frequencies; /* device, rotary_size / 2 of them */
    size_t rotary_size;
    float amplitude;
    float *output; /* device */
} Rotations;
