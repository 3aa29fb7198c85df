/* Tokenizes a text as sentence-transformers does before it embeds one. */
#pragma once

#include "worker/serving/pooling/request.h"

/* With only its first two fields set, it tokenizes a text and adds no prompt. */
typedef struct {
    const TextFormat *format;
    bool with_special_tokens;

    Text prompt;           /* This goes before each text, as "Query: " does. */
    bool wraps_in_chat;    /* As in EmbeddingSettings. */
    size_t skipped_tokens; /* The leading tokens of each text that are not pooled. */
} EmbeddingText;

/* Fills in the last three fields. The prompt points into `settings`. */
Status embedding_text_choose(const EmbeddingSettings *settings, const EmbedOptions *options,
                             EmbeddingText *text);

/* A ContentEncoder whose context is an EmbeddingText. */
Status embedding_text_encode(const void *context, Text content, TokenLimits limits, IdList *tokens);
