/* The BPE model: a word's characters are merged pair by pair, the lowest rank first. */
#pragma once

#include "worker/text/tokenizer/stages.h"
#include "worker/text/vocabulary.h"

#define NO_TOKEN UINT32_MAX

typedef struct {
    uint32_t left;
    uint32_t right;
    uint32_t rank;
    uint32_t result;
} Merge;

typedef struct {
    json_t *vocab;   /* From token to id. */
    size_t id_count; /* The highest id, plus one. */

    /* For each byte, the size of the longest token that has it. All zero if tokens share an id. */
    uint32_t longest_with[256];

    Merge *merges;         /* By left token, then right. */
    uint32_t *first_merge; /* For each left token, and one past the last. */

    uint32_t byte_tokens[256]; /* All NO_TOKEN without byte fallback. */
    uint32_t unknown;
    bool fuse_unknown;
    bool ignore_merges;

    bool borrows_tables; /* The vocabulary and the merges are another's. */
} Bpe;

/* Memory that one thread reuses from word to word. It starts zeroed. */
typedef struct {
    Buffer symbols;
    Buffer queue;
} BpeScratch;

/* Free it whether or not this succeeds. */
Status bpe_parse(json_t *model, Bpe *bpe);
void bpe_free(Bpe *bpe);

/* Whether the same ids merge into the same, in the same order. */
bool bpe_merges_equal(const Bpe *first, const Bpe *second);

/* Frees its vocabulary and merges, and uses the lender's, which must outlast it. */
void bpe_borrow_tables(Bpe *bpe, const Bpe *lender);

/* NO_TOKEN if the vocabulary lacks it. */
uint32_t bpe_find(const Bpe *bpe, Text token);

/*
 * Appends the word's tokens, in time n log n. A special token may be in the BPE's own vocabulary
 * too. Unless `avoided` is NULL, no merge makes a token that is special there.
 */
Status bpe_encode(const Bpe *bpe, Text word, const Vocabulary *avoided, BpeScratch *scratch,
                  IdList *tokens);
void bpe_scratch_free(BpeScratch *scratch);
