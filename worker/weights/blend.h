/*
 * The weighted sum of some adapters' updates, as one adapter whose factors are theirs side by side:
 *
 *   w1 s1 B1 A1 + w2 s2 B2 A2  =  [w1 s1 B1, w2 s2 B2] [A1; A2]
 *
 * The parts are read from the device, because an inline one is nowhere else.
 */
#pragma once

#include "worker/weights/adapter_weights.h"

typedef struct Blend Blend;

Status blend_create(const ModelWeights *model, Blend **blend);

/* Accepts NULL. */
void blend_destroy(Blend *blend);

/*
 * Adds a resident adapter, and refuses one whose effect is not a sum. It calls
 * adapter_weights_visit(), so the engine's thread must not call it.
 */
Status blend_add(Blend *blend, const AdapterContent *part, float weight);

/* Call once, after the last part. `data` gets no digest, and lasts as long as the blend. */
Status blend_finish(Blend *blend, AdapterData *data);
