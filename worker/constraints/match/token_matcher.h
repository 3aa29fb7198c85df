/* Implements the engine's Matcher, which follows one answer through a frame, token by token. */
#pragma once

#include "common/memory_tracker.h"
#include "worker/constraints/match/byte_matcher.h"
#include "worker/constraints/match/token_trie.h"
#include "worker/engine/generation/constraint.h"

typedef struct {
    Constraint table; /* The table comes first, so that its address is that of the whole struct. */
    const Frame *start;
    Cache *cache;
    MemoryTracker *tracker; /* The request's memory tracker, which outlasts its answers, or NULL. */
    CacheEntry *lexicon;
    CacheEntry *grammar; /* The compiled grammar, or NULL if the frame has none. */
} FrameConstraint;

/* Implements Constraint's `start`, for a FrameConstraint. */
Status frame_start_matcher(const Constraint *constraint, Matcher **matcher);
