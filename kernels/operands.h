/*
 * What the operations of a back end work on. The larger operands have files in operands/.
 *
 * Every pointer marked "device" is device memory: only the back end may follow it. Activations are
 * float32, one dense row per token.
 */
#pragma once

#include "common/activation.h"
#include "kernels/operands/attention.h"
#include "kernels/operands/experts.h"
#include "kernels/operands/plan.h"
#include "kernels/operands/recurrence.h"

enum {
    MAX_LINEAR_PARTS = 3
};

/* output = the row of `table` for each token, times `scale` */
typedef struct {
    const Matrix *table;
    float *output; /* device */
    size_t site;
    float scale;
} Embed;

/*
 * Ends one block and begins the next:
 *
 *   values = RMSNorm(values) * post_weight, if there is such a weight
 *   residual = (residual + values * added_scale) * scalar, unless `added_scale` is zero
 *   values = RMSNorm(residual) * weight, or the residual itself if there is no weight
 */
typedef struct {
    float *residual; /* device */
    float *values;   /* device */
    SiteVector weight;
    size_t width;
    float epsilon;
    SiteVector post_weight;
    float added_scale;
    const float *scalar; /* device: one value, or NULL for 1 */
    bool is_for_outputs; /* The rows are the plan's outputs, and not its tokens. */
    bool keeps_floats;   /* The next operation is not a Linear, so it needs `values` in float32. */
} Norm;

/* Projections of one input, side by side in one output, each with its rows' adapters applied. */
typedef struct {
    const Batch *batch; /* The plan's tokens, or its outputs. */
    const Matrix *parts;
    const float *const *biases; /* For each part: device, or NULL. */
    size_t part_count;
    size_t first_site;  /* The parts' sites are consecutive. */
    uint32_t kind;      /* One bit, which names this Linear and its likes in the other layers. */
    const float *input; /* device */
    float *output;      /* device */

    /* For each part, NULL or a device array that gives the input index of each of its columns. */
    const uint32_t *input_orders[MAX_LINEAR_PARTS];

    /*
     * If this is not NULL, it is device memory that gets activation(gate) * up, and `output` is
     * only scratch space. Gate and up are the two parts, or the two halves of a single part.
     */
    float *gated;
    Activation activation;
    Clamp clamp; /* Only a gate and an up that are two parts may have one. */

    /* The CPU prefetches the weights and factors of the batch's next Linear, which these name. */
    const Matrix *next_parts;
    size_t next_site;
    size_t next_count;
} Linear;

static inline size_t gated_width(const Linear *linear)
{
    return linear->part_count == 1 ? linear->parts[0].rows / 2 : linear->parts[0].rows;
}

/* output = activation(gates) * factors. Like a Norm's result, it is the next Linear's input. */
typedef struct {
    const Batch *batch; /* The plan's tokens, or its outputs. */
    Activation activation;
    const float *gates; /* device */
    float *output;      /* device */
    size_t width;

    /* device: a row for each of the plan's tokens, even if the batch is its outputs */
    const float *factors;
    size_t factor_stride; /* The floats from one of those rows to the next. */
} Gate;

/* RMSNorm(values) * norm * sigmoid(gate), less the norm or the gate if that is NULL */
typedef struct {
    float *values; /* device; overwritten */
    SiteVector norm;
    const float *gates; /* device: one for each row */
} Term;

/* output = (one term + the other) * scale */
typedef struct {
    const Batch *batch;
    Term terms[2];
    size_t run_count; /* A row is this many runs of `width` values, each normalised on its own. */
    size_t width;
    float epsilon;
    float scale;
    float *output; /* device; it may be either term's values */
} Merge;

/* Copies the rows of the plan's output tokens. */
typedef struct {
    const float *input; /* device */
    float *output;      /* device */
    size_t width;
} Gather;

/* Multiplies each output's logits by `scale`, and then caps them as Attention does its scores. */
typedef struct {
    float *logits; /* device */
    size_t vocab_size;
    float scale;
    float cap;
} ScaleLogits;

/* Samples and scores each output, as the plan's samplers say. */
typedef struct {
    const float *logits; /* device */
    size_t vocab_size;
} Sample;

/* A projection from the final hidden state, of which ReadOut computes single outputs. */
typedef struct {
    Matrix weight;               /* The base may have none, if every read's adapter has one. */
    SiteVector bias;             /* `bias.site` is the head's site, even if it has no bias. */
    const uint32_t *input_order; /* device; as in Linear */
} Head;

/* Computes the values of each of the plan's reads, without rounding the hidden state. */
typedef struct {
    const float *hidden; /* device: a row for each of the plan's tokens */
    size_t width;
    Head score_head;
    Head lm_head;
    float logit_scale; /* These two are applied as in ScaleLogits. */
    float logit_cap;
    float *values; /* device */
} ReadOut;
