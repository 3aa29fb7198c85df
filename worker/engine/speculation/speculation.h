/*
 * How many drafted tokens a pass checks.
 *
 * A pass of n tokens takes a time in proportion to sqrt(ridge^2 + n^2), where the ridge is the
 * back end's. A drafted token is added if it raises the tokens that the pass can expect to yield by
 * a larger share than it raises that time. With a ridge of 8, it needs a chance of 20% beside 4
 * rows, 50% beside 8 and 80% beside 16, and a full batch drafts nothing.
 */
#pragma once

#include "worker/engine/speculation/drafter.h"
#include "worker/engine/state.h"

/* For the drafts that follow the collected pass. The count is zero if none would be checked. */
DraftLimits speculation_limits(const Engine *engine);

/* Lengthens the rows of a pass that has all of them, out of what room it has left. */
void speculation_add_drafts(Engine *engine);
