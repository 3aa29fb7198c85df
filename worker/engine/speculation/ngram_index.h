/*
 * Finds the earlier places where a run of 1, 2, 4 or 8 tokens occurred, the latest first.
 *
 * As in zlib, each length has a hash table of chains. A *position* is that of the token after the
 * run. The index takes 16 bytes for each position, and covers at most the latest 32,768.
 */
#pragma once

#include "scheduler/tokens.h"

enum {
    NGRAM_LEVELS = 4, /* Level n has the runs of 2^n tokens. */
    MAX_INDEXED_TOKENS = 32768,
};

/* A zeroed index is empty, and will begin at position 0. */
typedef struct {
    Buffer tables;
    size_t capacity;
    size_t first; /* The index covers the positions in [first, end). */
    size_t end;
} NgramIndex;

/* Makes an empty index that has room for `capacity` positions, from `first` on. */
Status ngram_index_reset(NgramIndex *index, size_t first, size_t capacity);
void ngram_index_free(NgramIndex *index);

/* Adds the positions before `end`. The index must have room for them. */
void ngram_index_extend(NgramIndex *index, const Tokens *tokens, size_t end);

/* The hashes of the runs that end just before a position. Near the start there are fewer. */
typedef struct {
    uint32_t hashes[NGRAM_LEVELS];
    size_t level_count;
} Ngrams;

Ngrams ngrams_before(const Tokens *tokens, size_t position);

/* Prefetches the slots of these hashes, which a pass has pushed out of the processor's caches. */
void ngram_index_prefetch(const NgramIndex *index, const Ngrams *ngrams);

/* These walk a chain, and return SIZE_MAX at its end. Different runs may share a chain. */
size_t ngram_index_latest(const NgramIndex *index, const Ngrams *ngrams, size_t level);
size_t ngram_index_previous(const NgramIndex *index, size_t position, size_t level);
