/*
 * Gives a lower bound on a text's number of tokens, in one quick pass over its bytes.
 *
 * If the longest token with an 'a' in it has 20 bytes, every 'a' is at least 1/20 of a token. So 15
 * MiB of them are over 780,000 tokens, however they merge. A byte that encoding may drop counts for
 * nothing. The text is the pre-tokenizer's input: the normalizer has already run, and added tokens
 * and the spaces that they strip have been removed.
 */
#pragma once

#include "worker/text/tokenizer/bpe.h"
#include "worker/text/tokenizer/pretokenizer.h"

typedef struct {
    uint32_t shares[256]; /* The least share of a token that each byte takes, in 65,536ths. */
} TokenBound;

void token_bound_create(const Pretokenizer *pretokenizer, const Bpe *bpe, TokenBound *bound);
size_t token_bound_of(const TokenBound *bound, Text text);
