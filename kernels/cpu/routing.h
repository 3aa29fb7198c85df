/* Chooses each row's experts, as common/mixture.h defines. */
#pragma once

#include <stdint.h>

#include "common/mixture.h"

typedef struct {
    size_t count; /* It is the mixture's `chosen`, or 0 if the logits were not all finite. */
    uint32_t experts[MAX_CHOSEN_EXPERTS]; /* The expert with the largest logit comes first. */
    float weights[MAX_CHOSEN_EXPERTS];
} Route;

void route_choose(Route *route, const Mixture *mixture, const float *logits);
