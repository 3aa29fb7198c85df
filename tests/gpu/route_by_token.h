/*
 * Two devices round differently. Where two router logits are close they would take different
 * experts, and their whole passes could not be compared.
 */
#pragma once

#include "tests/gpu/script.h"

/*
 * Changes a script's model and adapters so that a token and a layer alone decide the order of the
 * router's logits, by margins that no rounding can close. The model must have no quantised weights,
 * no biases, and at most 64 experts.
 */
void route_by_token(Script *script);
