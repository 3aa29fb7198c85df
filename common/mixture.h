/* The shape of a mixture of experts, which the loader reads and the kernels follow. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "common/activation.h"

enum {
    MAX_EXPERTS = 1024,
    MAX_CHOSEN_EXPERTS = 32,

    /* An expert's width and the model's hidden size must be multiples of this. */
    EXPERT_WIDTH_UNIT = 16,
};

/*
 * A token takes the `chosen` experts with the largest router logits, the lower number first where
 * two are equal. An expert's weight is its share of a softmax over all logits, or over only the
 * chosen ones if `renormalizes` is set.
 */
typedef struct {
    size_t count; /* It is 0 for a model without experts. */
    size_t chosen;
    size_t width; /* The outputs of one expert's gate. */
    bool renormalizes;
    Clamp clamp;
} Mixture;
