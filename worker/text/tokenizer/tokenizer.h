/*
 * Encodes text by a BPE tokenizer.json, in the same stages as the `tokenizers` library:
 *
 *   added tokens -> normalizer -> normalized added tokens -> pre-tokenizer -> BPE -> template
 *
 * A loaded tokenizer never changes, so any number of threads may use it.
 */
#pragma once

#include "common/digest.h"
#include "worker/text/tokenizer/config.h"
#include "worker/text/tokenizer/spans.h"
#include "worker/text/tokenizer/template.h"
#include "worker/text/vocabulary.h"

#define MAX_TEXT_SIZE (16 * MEBIBYTE)

typedef struct Tokenizer Tokenizer;

/* Builds a model's tokenizer. `file` is the parsed tokenizer.json. */
Status tokenizer_parse(json_t *file, const TokenizerConfig *config, Tokenizer **tokenizer);

/*
 * Builds an adapter's tokenizer, which has its own added tokens and stages. It borrows the
 * vocabulary and merges of `model`, which must outlast it, and the call fails if those of `file`
 * differ. If `file` is NULL, the model's stages are used.
 */
Status tokenizer_derive(const Tokenizer *model, json_t *file, const TokenizerConfig *config,
                        Tokenizer **tokenizer);

void tokenizer_destroy(Tokenizer *tokenizer);

/* How many of a text's tokens a caller can use. A limit of zero means no limit. */
typedef struct {
    size_t most; /* Encoding stops with OUT_OF_RANGE as soon as the list is sure to pass this. */
    size_t last; /* Only this many tokens at the end are needed, so earlier ones may be dropped. */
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

/* Encodes a text and appends its ids to `tokens`. */
Status tokenizer_encode(const Tokenizer *tokenizer, Text text, EncodingOptions options,
                        IdList *tokens);

/* Returns a hash of the added tokens and the stages. Equivalent files give the same hash. */
const Digest *tokenizer_digest(const Tokenizer *tokenizer);

const Vocabulary *tokenizer_vocabulary(const Tokenizer *tokenizer);
const PairTemplate *tokenizer_pair(const Tokenizer *tokenizer);

/* Finds an added token's id by its name. Returns false if there is no such token. */
bool tokenizer_find_added(const Tokenizer *tokenizer, Text name, uint32_t *token);
