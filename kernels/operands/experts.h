/* The operands of a mixture of experts. */
#pragma once

#include "common/mixture.h"
#include "kernels/operands/weights.h"

enum {
    EXPERT_GATE,
    EXPERT_UP,
    EXPERT_DOWN,
    EXPERT_PARTS,

    NO_CHOICE = UINT16_MAX,
};

/*
 * For each row, the sum over its chosen experts of weight * down(activation(gate x) * up x), which
 * is added up in the order of their choice: see mixture.h. A row whose logits are not all finite
 * gets NaN, and disturbs no other.
 *
 * Each part stacks its experts' matrices: with n outputs, expert e has rows [e * n, e * n + n). An
 * adapter may have only LoRA at these sites, with its factors stacked in the same way, as
 * [count * rank, inputs] and [count * n, rank]. A factor with the rows of just one expert is shared
 * by all. The gate's A and the up's may be the same memory.
 */
typedef struct {
    const Batch *batch;  /* The plan's tokens, or its outputs. */
    const Matrix *parts; /* The gate, up and down projections, whose sites are consecutive. */
    size_t first_site;
    uint32_t kind; /* As in Linear. */
    Mixture mixture;
    Activation activation;

    const float *router_logits; /* device: `mixture.count` for each row */
    const float *input; /* device: what the last Norm wrote, before the router or after it */
    float *output;      /* device; it may be `input` */

    /* The rest is device memory too, and each of these may be NULL. */
    const float *biases[EXPERT_PARTS]; /* They are stacked like the rows of their parts. */
    const float *expert_scales;        /* Each expert's weight is multiplied by its own. */

    /*
     * This gets the `mixture.chosen` experts of each row, in the order of their choice. A row whose
     * logits are not all finite gets NO_CHOICE, and a row that only pads a pass is not written.
     */
    uint16_t *choices;
    size_t choices_stride; /* The elements from one row's choices to the next row's. */
} Experts;
