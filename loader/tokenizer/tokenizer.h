/*
 * A BPE tokenizer.json, followed as the `tokenizers` library follows it:
 *
 *   added tokens -> normalizer -> normalized added tokens -> pre-tokenizer -> BPE -> template
 *
 * A loaded tokenizer never changes, so any number of threads may use it.
 */
#pragma once

#include "loader/tokenizer/config.h"
#include "loader/vocabulary.h"

#define MAX_TOKENIZER_SIZE (128 * MEBIBYTE)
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

/* Appends to `tokens`. `with_template` adds what the post-processor adds, such as BOS. */
Status tokenizer_encode(const Tokenizer *tokenizer, Text text, bool with_template, IdList *tokens);

/* The same, but it stops with OUT_OF_RANGE as soon as the list is sure to pass `most`. */
Status tokenizer_encode_within(const Tokenizer *tokenizer, Text text, bool with_template,
                               size_t most, IdList *tokens);

const Vocabulary *tokenizer_vocabulary(const Tokenizer *tokenizer);

/* False if no added token has this name. */
bool tokenizer_find_added(const Tokenizer *tokenizer, Text name, uint32_t *token);
