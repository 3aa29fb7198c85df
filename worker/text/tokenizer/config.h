/*
 * What tokenizer_config.json and two older files say about tokens, merged as transformers merges
 * them. A token is written as a string, or as an object with its "content" and its flags.
 */
#pragma once

#include "common/json/json.h"

/* The parsed files. Any may be NULL. */
typedef struct {
    json_t *tokenizer_config;
    json_t *special_tokens_map;
    json_t *added_tokens;
} TokenizerConfigFiles;

/* Zeroed, it says nothing. */
typedef struct {
    json_t *named;    /* From a role, such as "eos_token", to its token; or to null, for none. */
    json_t *unnamed;  /* A list of more special tokens. */
    json_t *declared; /* From an id, in decimal, to its added token. */

    /* `declared` is from added_tokens.json, which gives way to tokenizer.json. */
    bool is_legacy;
    /* transformers builds this class's added tokens from `declared`, and not from tokenizer.json.
     */
    bool rebuilds_added_tokens;
} TokenizerConfig;

/* Free it whether or not this succeeds. Failures name the file. */
Status tokenizer_config_parse(const TokenizerConfigFiles *files, TokenizerConfig *config);
void tokenizer_config_free(TokenizerConfig *config);

/* An id as a key of `declared`. */
typedef struct {
    char text[24];
} Decimal;

Decimal digits_of(size_t id);

/* The spelling of a token in either form. */
Text token_content(const json_t *token);

/* Fails unless it has a spelling of a sound size, and flags that are true or false. */
Status token_check(const json_t *token);
