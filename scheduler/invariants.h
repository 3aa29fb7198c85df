/*
 * Checks the invariants that are written above the scheduler's structs.
 *
 * Each function aborts at the first broken invariant, and otherwise returns true. Call them inside
 * `assert`, which only the sanitizer builds run, because some go through every page or adapter.
 */
#pragma once

#include "scheduler/batcher.h"
#include "scheduler/owners.h"

/* These three also add the number of their sequences' pages to `held_pages`. */
bool sequence_is_sound(const Resources *resources, const Sequence *sequence, size_t *held_pages);
bool batcher_is_sound(const Batcher *batcher, size_t *held_pages);
bool owners_are_sound(const Owners *owners, size_t *held_pages);

/* `held_pages` must be the sum over all sequences, so that a leaked page is detected. */
bool resources_are_sound(const Resources *resources, size_t held_pages);

/* Whether the sequence has every page that its next `count` tokens read and write. */
bool sequence_can_compute(const PagePool *pool, const Sequence *sequence, size_t count);
