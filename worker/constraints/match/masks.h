/* Finds the tokens that a matcher's threads can read. */
#pragma once

#include "worker/constraints/match/byte_matcher.h"
#include "worker/constraints/match/token_trie.h"

typedef struct {
    ByteMatcher *matcher;
    Cache *cache;
    const Lexicon *lexicon;
    uint32_t *mask;
    CacheEntry *slice; /* The caller releases this, which a failure may leave held. */
} MaskWriter;

/* Adds the tokens to the writer's mask. It runs under workspace_try. */
void mask_add_tokens(MaskWriter *writer, Threads threads);
