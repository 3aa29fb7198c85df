/* Runs the file's decoder over each token once, at load, to make the Vocabulary's tables. */
#pragma once

#include "worker/text/tokenizer/stages.h"
#include "worker/text/vocabulary.h"

/* The decoder's steps come down to these. It starts zeroed. */
typedef struct {
    bool byte_level;
    bool byte_fallback;
    Buffer space_mark;
    bool strips_leading_space;
} Decoding;

/* Free it whether or not this succeeds. */
Status decoding_parse(const json_t *stage, Decoding *decoding);
void decoding_free(Decoding *decoding);

/* Whether both give every token the same bytes. */
bool decodings_agree(const Decoding *first, const Decoding *second);

/* What a TokenTable points to. Zeroed, it can be freed. */
typedef struct {
    TokenBytes *tokens;
    size_t count;
    Buffer bytes;
} DecodedTokens;

Status decoded_tokens_create(size_t count, DecodedTokens *decoded);
void decoded_tokens_free(DecodedTokens *decoded);
TokenTable decoded_tokens_table(const DecodedTokens *decoded);

typedef struct {
    Text name;
    Text content; /* The name, after the normalizer if that applies to it. It may be empty. */
    bool is_special;
} NamedToken;

Status decoded_tokens_set(DecodedTokens *decoded, size_t index, const Decoding *decoding,
                          NamedToken token);
