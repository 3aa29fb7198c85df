/* Finds added tokens in text, leftmost and longest first. */
#pragma once

#include "worker/text/tokenizer/spans.h"
#include "worker/text/tokenizer/stages.h"

enum {
    MAX_ADDED_TOKEN_SIZE = 1024
};

typedef struct {
    uint32_t id;
    bool single_word; /* The token matches only where no word character touches it. */
    bool strip_left;  /* The token swallows the white space on that side. */
    bool strip_right;

    bool needs_trust;     /* Untrusted text cannot spell the model's special tokens. */
    uint32_t prefix_size; /* How many bytes the normalizer has put before the spelling. */
} AddedToken;

/* A trie of the added tokens' spellings. A zeroed AddedTokens is empty. */
typedef struct {
    Buffer nodes;

    /* Whether any token starts with each byte. This check alone skips most of a text. */
    bool starts_token[256];

    bool needs_trust; /* Whether any of the tokens needs trust. */
} AddedTokens;

/* Adds a token under the spelling `content`, which must not be empty. */
Status added_tokens_insert(AddedTokens *added, Text content, AddedToken token);
void added_tokens_free(AddedTokens *added);

/* Says where in a piece the tokens that need trust may be. */
typedef struct {
    const Spans *trusted; /* With NULL, the whole piece is trusted. */

    /* This flag is set when a token's spelling stays plain text because it is not trusted. */
    bool *has_left_text;
} Trust;

/*
 * Splits a piece at its added tokens. Each token goes to `found`, and the text between tokens goes
 * to `between`. Both callbacks get `between.context`.
 */
Status added_tokens_split(const AddedTokens *added, Piece piece, Trust trust,
                          Status (*found)(void *context, uint32_t token), PieceSink between);
