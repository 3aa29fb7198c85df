/*
 * A BPE tokenizer.json, followed as the `tokenizers` library follows it:
 *
 *   added tokens -> normalizer -> normalized added tokens -> pre-tokenizer -> BPE -> template
 *
 * A loaded tokenizer never changes, so any number of threads may use it.
 */
#pragma once

#include "common/digest.h"
#include "worker/text/tokenizer/config.h"
#include "worker/text/tokenizer/spans.h"
#include "worker/text/vocabulary.h"

#define MAX_TEXT_SIZE (16 * MEBIBYTE)

typedef struct Tokenizer Tokenizer;

/* `file` is tokenizer.json. */
Status tokenizer_parse(json_t *file, const TokenizerConfig *config, Tokenizer **tokenizer);

/*
 * An adapter's tokenizer, which has its own added tokens and stages. It borrows the vocabulary and
 * the merges of the model's, which must outlast it, and fails if `file` has others. `file` may be
 * NULL, for the model's stages.
 */
Status tokenizer_derive(const Tokenizer *model, json_t *file, const TokenizerConfig *config,
                        Tokenizer **tokenizer);

void tokenizer_destroy(Tokenizer *tokenizer);

/* How many of a text's tokens a caller can use. Zeroed, it takes them all. */
typedef struct {
    size_t most; /* Encoding stops with OUT_OF_RANGE as soon as the list is sure to pass this. */
    size_t last; /* Only so many at the end are needed, and the list may lose earlier ones. */
} TokenLimits;

typedef struct {
    bool with_template; /* Add what the post-processor adds, such as BOS. */
    TokenLimits limits;

    /*
     * A special token's spelling becomes that token only if it lies wholly within these spans.
     * Elsewhere it stays text, unless an adapter has added the token. NULL trusts the whole text.
     */
    const Spans *trusted;
} EncodingOptions;

/* Appends to `tokens`. */
Status tokenizer_encode(const Tokenizer *tokenizer, Text text, EncodingOptions options,
                        IdList *tokens);

/* A hash of the added tokens and the stages. Two files that say the same give the same one. */
const Digest *tokenizer_digest(const Tokenizer *tokenizer);

const Vocabulary *tokenizer_vocabulary(const Tokenizer *tokenizer);

/* False if no added token has this name. */
bool tokenizer_find_added(const Tokenizer *tokenizer, Text name, uint32_t *token);
