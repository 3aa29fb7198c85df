/* The weights of the base and of adapters on a device, and the rows that each adapter applies to.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "common/capacity.h"
#include "common/weight_format.h"

typedef struct {
    void *data; /* device */
    size_t size;
} DeviceMemory;

/* How a matrix will be read. The back end picks a layout to suit. */
typedef enum {
    MATRIX_PRODUCT, /* Many long rows: a projection, an embedding. */
    MATRIX_SHRINK,  /* Few long rows: LoRA's A. */
    MATRIX_EXPAND,  /* Many short rows: LoRA's B. */

    /*
     * A MATRIX_PRODUCT with any codes but FP8, whose inputs are rounded to 8 bits. Each run of 32
     * inputs shares a scale, which is the largest |x[2i]| + |x[2i + 1]| divided by 127. Only a back
     * end with `multiplies_integers` accepts one.
     */
    MATRIX_INTEGER,
} MatrixUse;

/* A matrix has PyTorch's shape, [rows, columns], with a row for each output. */
typedef struct {
    void *data; /* device, in the back end's own layout; NULL if there is no such matrix */
    DType dtype;
    MatrixUse use;
    size_t rows;
    size_t columns;

    /*
     * LoRA's factors are never quantised. A 16-bit product rounds dequantised weights to `dtype`.
     */
    WeightFormat format;
} Matrix;

/*
 * What an adapter changes at one site. The engine numbers the sites, and an adapter is an array of
 * these with one entry for each. Whatever is zero changes nothing. With all of it, a projection is
 *
 *   y = gain * (weight x + scale * B A x) + bias
 *
 * and an embedding is the same for a one-hot x, with `weight` transposed.
 *
 * An adapter may move between passes: adapter_sites_rebase must know every pointer here.
 */
typedef struct {
    Matrix lora_a; /* [rank, inputs] */
    Matrix lora_b; /* [outputs, rank] */
    float scale;

    Matrix weight;       /* If it exists, it replaces the base's weight. */
    const float *vector; /* device: stands in for the base's bias, or for a norm's weight */
    const float *gain;   /* device */

    /*
     * These replace single rows of an embedding or a head. A site with them has no other field set.
     */
    Matrix token_rows;         /* MATRIX_SHRINK */
    const uint32_t *token_ids; /* device */
} AdapterSite;

static inline bool site_has_extras(const AdapterSite *site)
{
    return site->weight.data != NULL || site->vector != NULL || site->gain != NULL ||
           site->token_rows.data != NULL;
}

/* Neighbouring rows of activations that share an adapter. */
typedef struct {
    const AdapterSite *sites; /* device */
    uint32_t first;
    uint32_t count;
    bool has_extras;     /* At some site, the adapter has more than `lora_a` and `lora_b`. */
    uint32_t untargeted; /* The `kind` of each Linear for which it has no LoRA in any layer. */
} Segment;

/* Rows of activations, and their adapters in row order. A row in no segment is a base row. */
typedef struct {
    size_t count;
    const Segment *segments;
    size_t segment_count;
} Batch;

/* A norm's weight or a projection's bias. */
typedef struct {
    const float *base; /* device; NULL if the model has none */
    size_t site;       /* An adapter's own vector, if it has one, is at this site. */
} SiteVector;
