/* Tokens by their bytes, so that a walk reads a common start once and skips all below a dead end.
 */
#pragma once

#include "common/digest.h"
#include "worker/constraints/cache.h"
#include "worker/text/vocabulary.h"

#define NO_TOKEN UINT32_MAX

/* A node's descendants follow it. Two tokens with the same bytes have a node each. */
typedef struct {
    uint32_t token;      /* It is NO_TOKEN if no token ends here. */
    uint32_t end;        /* The index after its last descendant. */
    uint32_t depth : 24; /* The bytes before this one. */
    uint32_t byte : 8;
} TrieNode;

typedef struct {
    TrieNode *nodes;
    size_t count;
    size_t longest; /* The bytes of its longest token. */
} TokenTrie;

/* A vocabulary, made ready for masks. It never changes, so threads may share it. */
typedef struct {
    Digest digest;
    size_t vocab_size;
    Buffer bytes;
    Text *spellings; /* By token. A special one has none, or MARKER_ESCAPE and then a marker. */
    TokenTrie trie;
} Lexicon;

/* The entry's value is a Lexicon, which does not point into the vocabulary. */
Status lexicon_get(Cache *cache, const Vocabulary *vocabulary, size_t vocab_size,
                   CacheEntry **entry);

/* The tokens are in the order of their bytes. The caller frees the trie's nodes. */
Status token_trie_build(const Lexicon *lexicon, const IdList *tokens, TokenTrie *trie);

static inline void mask_clear(uint32_t *mask, uint32_t token)
{
    mask[token / 32] &= ~(1U << token % 32);
}

static inline void mask_set(uint32_t *mask, uint32_t token)
{
    mask[token / 32] |= 1U << token % 32;
}
