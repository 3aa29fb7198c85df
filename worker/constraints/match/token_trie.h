/*
 * A trie of the tokens' bytes. A walk over it reads a shared prefix once, and skips every token
 * below a prefix that is not allowed.
 */
#pragma once

#include "common/digest.h"
#include "worker/constraints/cache.h"
#include "worker/text/vocabulary.h"

/* Nodes are stored in preorder. Two tokens with the same bytes have a last node each. */
typedef struct {
    uint32_t token;      /* The token that ends at this node, or NO_TOKEN. */
    uint32_t end;        /* The index after this node's last descendant. */
    uint32_t depth : 24; /* The number of bytes before this node's byte. */
    uint32_t byte : 8;
} TrieNode;

typedef struct {
    TrieNode *nodes;
    size_t count;
    size_t longest; /* The size in bytes of the longest token. */
} TokenTrie;

/* A vocabulary's spellings and their trie. A lexicon never changes, so threads may share it. */
typedef struct {
    Digest digest;
    size_t vocab_size;
    Buffer bytes;
    /*
     * Each token's bytes. A special token has none, unless it is a marker: then it has
     * MARKER_ESCAPE and the marker's spelling.
     */
    Text *spellings;
    TokenTrie trie;
} Lexicon;

/* Finds or builds a Lexicon, which is the entry's value and does not point into the vocabulary. */
Status lexicon_get(Cache *cache, const Vocabulary *vocabulary, size_t vocab_size,
                   CacheEntry **entry);

/* Builds a trie of tokens that are sorted by their bytes. The caller frees the trie's nodes. */
Status token_trie_build(const Lexicon *lexicon, const IdList *tokens, TokenTrie *trie);

static inline void mask_clear(uint32_t *mask, uint32_t token)
{
    mask[token / 32] &= ~(1U << token % 32);
}

static inline void mask_set(uint32_t *mask, uint32_t token)
{
    mask[token / 32] |= 1U << token % 32;
}
