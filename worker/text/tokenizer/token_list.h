/*
 * Works out a folder's added tokens and their ids, as transformers does: first those of
 * tokenizer.json, then those that the config declares, then special tokens that are still missing.
 */
#pragma once

#include "worker/text/tokenizer/added_tokens.h"
#include "worker/text/tokenizer/bpe.h"
#include "worker/text/tokenizer/config.h"

typedef struct {
    AddedToken match;
    bool is_special;
    bool is_normalized; /* The token is looked for after the normalizer has run. */
    Text content;       /* The bytes belong to a parsed file, or to a tokenizer. */
} ListedToken;

/* A zeroed TokenList is empty. */
typedef struct {
    Buffer tokens; /* Holds ListedToken structs, in the order of their ids. */
} TokenList;

static inline size_t token_list_count(const TokenList *list)
{
    return list->tokens.size / sizeof(ListedToken);
}

static inline ListedToken *token_list_at(const TokenList *list, size_t index)
{
    return (ListedToken *)list->tokens.data + index;
}

/*
 * Lists the tokens of a folder that has a tokenizer.json, whose "added_tokens" is `added`. Free the
 * list even after a failure.
 */
Status token_list_of_file(const json_t *added, const Bpe *bpe, const TokenizerConfig *config,
                          TokenList *list);

/*
 * Lists the tokens of a folder without a tokenizer.json, by applying its config to the model's
 * tokens. Free the list even after a failure.
 */
Status token_list_of_model(const TokenList *model, const Bpe *bpe, const TokenizerConfig *config,
                           TokenList *list);

void token_list_free(TokenList *list);
