/*
 * Checks the invariants that stand above the scheduler's structs.
 *
 * Each function aborts at the first that is broken, and otherwise gives true. So it can stand in an
 * `assert`, which only the builds with a sanitizer run: some walk every page or adapter.
 */
#pragma once

#include "scheduler/batcher.h"
#include "scheduler/owners.h"

/* These add the pages that their sequences have to `held_pages`. */
bool sequence_is_sound(const Resources *resources, const Sequence *sequence, size_t *held_pages);
bool batcher_is_sound(const Batcher *batcher, size_t *held_pages);
bool owners_are_sound(const Owners *owners, size_t *held_pages);

/* `held_pages` is the sum over every sequence that there is, so a leaked page shows. */
bool resources_are_sound(const Resources *resources, size_t held_pages);
