/* The BPE model: a word's characters are merged pair by pair, the lowest rank first. */
#pragma once

#include "worker/text/tokenizer/stages.h"
#include "worker/text/vocabulary.h"

typedef struct {
    uint32_t left;
    uint32_t right;
    uint32_t rank;
    uint32_t result;
} Merge;

typedef struct {
    json_t *vocab;   /* A JSON object that maps each token to its id. */
    size_t id_count; /* The highest id, plus one. */

    /*
     * For each byte value, the size of the longest token that contains it. All are zero if two
     * tokens share an id.
     */
    uint32_t longest_with[256];

    Merge *merges; /* The merges are sorted by left token, and then by right token. */

    /* Token t is the left of the merges from first_merge[t] up to first_merge[t + 1]. */
    uint32_t *first_merge;

    /* The ids of "<0x00>" to "<0xFF>". Without byte fallback, all are NO_TOKEN. */
    uint32_t byte_tokens[256];

    uint32_t unknown;
    bool fuse_unknown;
    bool ignore_merges;

    bool borrows_tables; /* The vocabulary and the merges belong to another Bpe. */
} Bpe;

/* Memory that one thread reuses from word to word. It starts zeroed. */
typedef struct {
    Buffer symbols;
    Buffer queue;
} BpeScratch;

/* Parses the "model" of tokenizer.json. Free `bpe` even after a failure. */
Status bpe_parse(json_t *model, Bpe *bpe);
void bpe_free(Bpe *bpe);

/* Whether both have the same merges, with the same ids and ranks. */
bool bpe_merges_equal(const Bpe *first, const Bpe *second);

/* Replaces the vocabulary and merges of `bpe` with those of `lender`, which must outlast it. */
void bpe_borrow_tables(Bpe *bpe, const Bpe *lender);

/* Returns a token's id, or NO_TOKEN if the vocabulary lacks it. */
uint32_t bpe_find(const Bpe *bpe, Text token);

/*
 * Appends the word's tokens, in O(n log n) time. Merges could build a special token out of
 * untrusted text, so unless `avoided` is NULL, no merge makes a token that is special in that
 * vocabulary.
 */
Status bpe_encode(const Bpe *bpe, Text word, const Vocabulary *avoided, BpeScratch *scratch,
                  IdList *tokens);
void bpe_scratch_free(BpeScratch *scratch);
