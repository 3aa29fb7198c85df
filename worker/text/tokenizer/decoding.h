/* Runs the file's decoder over each token once, at load, to make the Vocabulary's tables. */
#pragma once

#include "worker/text/tokenizer/stages.h"
#include "worker/text/vocabulary.h"

/* Every supported decoder reduces to these settings. A Decoding starts zeroed. */
typedef struct {
    bool byte_level;
    bool byte_fallback;
    Buffer space_mark;
    bool strips_leading_space;
} Decoding;

/* Parses the "decoder" of tokenizer.json. Free `decoding` even after a failure. */
Status decoding_parse(const json_t *stage, Decoding *decoding);
void decoding_free(Decoding *decoding);

/* Whether both give every token the same bytes. */
bool decodings_agree(const Decoding *first, const Decoding *second);

/* The memory that a TokenTable points to. A zeroed DecodedTokens is safe to free. */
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

    /* The spelling to decode: the name, normalized if the token asks for that. It may be empty. */
    Text content;

    bool is_special;
} NamedToken;

Status decoded_tokens_set(DecodedTokens *decoded, size_t index, const Decoding *decoding,
                          NamedToken token);
