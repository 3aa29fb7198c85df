/*
 * The fewest tokens that a text can come to, in one quick pass over its bytes.
 *
 * If the longest token with an 'a' in it has 20 bytes, every 'a' is at least 1/20 of a token. So
 * 15 MiB of them are over 780,000 tokens, however they merge. A byte that may vanish counts for
 * nothing. The text is that which the pre-tokenizer gets: the normalizer has already run, and added
 * tokens and the spaces that they strip are out of it.
 */
#pragma once

#include "worker/text/tokenizer/bpe.h"
#include "worker/text/tokenizer/pretokenizer.h"

typedef struct {
    uint32_t shares[256]; /* Of a token, for each byte, in 65,536ths. */
} TokenBound;

void token_bound_create(const Pretokenizer *pretokenizer, const Bpe *bpe, TokenBound *bound);
size_t token_bound_of(const TokenBound *bound, Text text);
