/*
 * How the CUDA back end lays out the KV pool. In a page, a layer has a part for each [head, keys or
 * values], and a part has a line for each token, padded with zeros to whole packs.
 *
 * In FP8, a part has 16 codes for each [16 dimensions, token], and then the tokens' scales. So a
 * warp copies neighbouring bytes, and each of its lanes gets the codes of only one token.
 */
#pragma once

#include "kernels/cuda/device/layout.h"

enum {
    PACK_CODES = PACK_SIZE /* The FP8 codes that one thread loads at a time. */
};

typedef enum {
    KEYS,
    VALUES
} PagePart;

/* A KvLayer as the kernels see it. */
typedef struct {
    void *data; /* The layer's place in page 0. */
    DType dtype;
    bool is_fp8;
    uint32_t head_count;
    uint32_t head_size;
    uint32_t part_size;
    uint32_t page_size;
} LayerPages;

/* Returns the codes of one token, with the zeros that pad them. */
HOST_AND_DEVICE static inline uint32_t padded_codes(uint32_t head_size)
{
    return (head_size + PACK_CODES - 1) / PACK_CODES * PACK_CODES;
}

HOST_AND_DEVICE static inline uint32_t code_offset(uint32_t token, uint32_t dimension)
{
    return (dimension / PACK_CODES * PAGE_TOKENS + token) * PACK_CODES + dimension % PACK_CODES;
}

HOST_AND_DEVICE static inline uint32_t scale_offset(uint32_t head_size, uint32_t token)
{
    return PAGE_TOKENS * padded_codes(head_size) + token * (uint32_t)sizeof(uint16_t);
}

static inline size_t kv_part_size(const KvPool *pool, const KvLayer *layer)
{
    return pool->is_fp8 ? scale_offset((uint32_t)layer->head_size, PAGE_TOKENS)
                        : PAGE_TOKENS * padded(layer->head_size) * dtype_size(pool->dtype);
}

HOST_AND_DEVICE static inline char *kv_part(const LayerPages *layer, uint32_t page, uint32_t head,
                                            PagePart part)
{
    uint32_t offset = (head * 2 + part) * layer->part_size;

    return (char *)layer->data + (size_t)page * layer->page_size + offset;
}
