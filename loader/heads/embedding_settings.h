/*
 * How a model or an adapter turns a text into an embedding, as the files that sentence-transformers
 * saves describe it: modules.json, the configs of its Transformer, Pooling and Normalize modules,
 * and config_sentence_transformers.json.
 *
 * Without such files, an embedding is the last token's hidden state, scaled to length 1.
 */
#pragma once

#include "common/hash.h"
#include "common/pooling.h"
#include "loader/files/text_files.h"

typedef struct {
    /* If this is a failure, embeddings must be refused with it, and the fields below are void. */
    Status fault;

    PoolingMode pooling;
    bool normalizes;   /* Each embedding is scaled to length 1. */
    size_t max_tokens; /* The folder's max_seq_length, or 0 if it sets none. */

    /*
     * The prompt's tokens are read but not pooled (`include_prompt` is false). They are counted by
     * encoding the prompt alone, with special tokens, less the last token if that is a special one.
     */
    bool skips_prompt;

    /*
     * A text is embedded as a chat without a generation prompt: the prompt, if any, is the system
     * message and the text is the user's. sentence-transformers saves this setting for every
     * tokenizer that has a chat template. All of the chat's tokens are pooled.
     */
    bool wraps_in_chat;

    /* Use embedding_prompt() to read these two. Either may be NULL. */
    json_t *prompts;
    json_t *default_prompt;
} EmbeddingSettings;

/*
 * Reads a folder's settings. `model` is NULL for a model's own folder. An adapter that has a
 * modules.json takes nothing from `model`; one without it takes what its other files leave open.
 * A failure is also stored in `fault`. The caller frees the settings in either case.
 */
Status embedding_settings_read(const TextFiles *files, const EmbeddingSettings *model,
                               EmbeddingSettings *settings);
void embedding_settings_free(EmbeddingSettings *settings);

Status embedding_settings_hash(const EmbeddingSettings *settings, Hash *hash);

/*
 * Finds the prompt that goes before each text, which lasts as long as the settings. A NULL `name`
 * asks for the default prompt and an empty one for no prompt. An unknown name fails.
 */
Status embedding_prompt(const EmbeddingSettings *settings, const char *name, Text *prompt);
