/* Follows one answer through a frame, token by token. */
#pragma once

#include "common/memory_tracker.h"
#include "worker/constraints/match/byte_matcher.h"
#include "worker/constraints/match/token_trie.h"
#include "worker/engine/generation/constraint.h"

typedef struct {
    Constraint table; /* This comes first, so that a pointer to it is also one to the whole. */
    const Frame *start;
    Cache *cache;
    MemoryTracker *tracker; /* The request's, which outlasts its answers. It may be NULL. */
    CacheEntry *lexicon;
    CacheEntry *grammar; /* NULL if the frame has none. */
} FrameConstraint;

/* The table's `start`. */
Status frame_start_matcher(const Constraint *constraint, Matcher **matcher);
