/* What a tokenizer is made of. Only its own files include this. */
#pragma once

#include "worker/text/tokenizer/decoding.h"
#include "worker/text/tokenizer/normalizer.h"
#include "worker/text/tokenizer/pretokenizer.h"
#include "worker/text/tokenizer/template.h"
#include "worker/text/tokenizer/token_bound.h"
#include "worker/text/tokenizer/token_list.h"
#include "worker/text/tokenizer/tokenizer.h"

struct Tokenizer {
    AddedTokens raw_tokens;
    Normalizer normalizer;
    AddedTokens normalized_tokens;
    Pretokenizer pretokenizer;
    Bpe bpe;
    Template template;
    Decoding decoding;
    TokenBound bound;
    Digest digest;

    Vocabulary vocabulary; /* It points into the next three, or into the model's `ordinary`. */
    DecodedTokens ordinary;
    DecodedTokens added;
    IdList added_ids;

    /* A model's tokenizer keeps these for adapters that have no tokenizer.json. */
    json_t *stages;
    TokenList list;
};

/* digest.c. Sets the tokenizer's digest, while it still has its `list`. */
Status tokenizer_make_digest(Tokenizer *tokenizer);
