/*
 * Decides how many drafted tokens a pass checks. A drafted token is added if it raises the pass's
 * expected tokens per second: see chance_needed in speculation.c.
 */
#pragma once

#include "worker/engine/speculation/drafter.h"
#include "worker/engine/state.h"

/*
 * Returns the limits of the drafts for the next pass. The count is zero if none would be checked.
 */
DraftLimits speculation_limits(const Engine *engine);

/* Adds drafted tokens to a pass that already has all its rows, as far as it has room left. */
void speculation_add_drafts(Engine *engine);
