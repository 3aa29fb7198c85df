/*
 * What tokenizer_config.json, special_tokens_map.json and added_tokens.json say about tokens,
 * merged as transformers merges them. A token is written as a string, or as an object with its
 * "content" and its flags.
 */
#pragma once

#include "common/json/json.h"

/* The parsed files. Any may be NULL. */
typedef struct {
    json_t *tokenizer_config;
    json_t *special_tokens_map;
    json_t *added_tokens;
} TokenizerConfigFiles;

/* A zeroed TokenizerConfig names no tokens. */
typedef struct {
    json_t *named;    /* Maps a role, such as "eos_token", to its token, or to null for none. */
    json_t *unnamed;  /* Lists the special tokens that have no role. */
    json_t *declared; /* Maps an id, in decimal, to its added token. */

    /* Whether `declared` comes from added_tokens.json, which tokenizer.json overrides. */
    bool is_legacy;
    /*
     * For some values of "tokenizer_class", transformers builds the added tokens from `declared`,
     * and not from tokenizer.json.
     */
    bool rebuilds_added_tokens;
} TokenizerConfig;

/* Merges the files. A failure names its file. Free `config` even after a failure. */
Status tokenizer_config_parse(const TokenizerConfigFiles *files, TokenizerConfig *config);
void tokenizer_config_free(TokenizerConfig *config);

/* An id in decimal digits, for use as a key of `declared`. */
typedef struct {
    char text[24];
} Decimal;

Decimal digits_of(size_t id);

/* Returns the spelling of a token, which may be a string or an object. */
Text token_content(const json_t *token);

/* Checks that a token has 1 to MAX_ADDED_TOKEN_SIZE bytes, and that its flags are booleans. */
Status token_check(const json_t *token);
