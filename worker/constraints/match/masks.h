/* Computes a mask: a bit for each token that some thread of a byte matcher can read next. */
#pragma once

#include "worker/constraints/match/byte_matcher.h"
#include "worker/constraints/match/token_trie.h"

typedef struct {
    ByteMatcher *matcher;
    Cache *cache;
    const Lexicon *lexicon;
    uint32_t *mask;
    CacheEntry *slice; /* A failure may leave this entry held, so the caller must release it. */
} MaskWriter;

/* Sets the bits of the tokens that the threads can read. This runs under workspace_try. */
void mask_add_tokens(MaskWriter *writer, Threads threads);
