/* Finds added tokens in text, leftmost and longest first. */
#pragma once

#include "worker/text/tokenizer/spans.h"
#include "worker/text/tokenizer/stages.h"

enum {
    MAX_ADDED_TOKEN_SIZE = 1024
};

typedef struct {
    uint32_t id;
    bool single_word; /* Only where no word character touches it. */
    bool strip_left;  /* Swallows white space on that side. */
    bool strip_right;

    bool needs_trust;     /* A special token of the model's, which untrusted text cannot spell. */
    uint32_t prefix_size; /* Of what the normalizer has put before its spelling. */
} AddedToken;

/* A trie. Zeroed, it is empty. */
typedef struct {
    Buffer nodes;
    bool starts_token[256]; /* By byte. Most of a text is passed over with this alone. */
    bool needs_trust;       /* One of its tokens does. */
} AddedTokens;

/* `content` is not empty. */
Status added_tokens_insert(AddedTokens *added, Text content, AddedToken token);
void added_tokens_free(AddedTokens *added);

/* Says where in a piece the tokens that need trust may be. */
typedef struct {
    const Spans *trusted; /* NULL: everywhere. */
    bool *has_left_text;  /* It is set once a spelling has stayed text for lack of trust. */
} Trust;

/* Gives each token that it finds to `found`, with the context of `between`, which gets the rest. */
Status added_tokens_split(const AddedTokens *added, Piece piece, Trust trust,
                          Status (*found)(void *context, uint32_t token), PieceSink between);
