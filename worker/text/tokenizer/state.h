/* The fields of a Tokenizer. Only the files of this folder include this header. */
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

    /*
     * The vocabulary points into the next three fields. An adapter's vocabulary uses the model's
     * `ordinary` instead of its own.
     */
    Vocabulary vocabulary;

    DecodedTokens ordinary;
    DecodedTokens added;
    IdList added_ids;

    /* A model's tokenizer keeps these for adapters that have no tokenizer.json. */
    json_t *stages;
    TokenList list;
};

/* Sets the tokenizer's digest. Call this before its `list` is freed. */
Status tokenizer_make_digest(Tokenizer *tokenizer);
