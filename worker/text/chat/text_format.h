/*
 * How a model, or one adapter's name, turns text into tokens and back: its tokenizer, its chat
 * format, the tokens that end an answer and those that activate the adapter. It also has the
 * settings for embeddings and labels. What an adapter's files leave open is the model's.
 *
 * A format never changes, and any thread may share and release it. Adapters whose files are the
 * same share one. The model's must outlast its adapters'.
 */
#pragma once

#include "loader/files/text_files.h"
#include "loader/heads/classifier_settings.h"
#include "loader/heads/embedding_settings.h"
#include "worker/text/chat/chat_format.h"
#include "worker/text/tokenizer/tokenizer.h"

typedef struct TextFormat TextFormat;

/*
 * A malformed file fails both, but for a model's template: then only chats fail, which
 * text_format_warn logs.
 * A `chat_template` that is not empty takes the place of the folder's.
 */
Status text_format_of_model(const char *folder, Text chat_template, TextFormat **format);
Status text_format_of_adapter(TextFormat *model, const TextFiles *files, TextFormat **format);
void text_format_warn(const TextFormat *format, const char *place);

/* Exchanges an adapter's format for one that also has an invocation, and takes that list. */
Status text_format_add_invocation(TextFormat **format, IdList *invocation);

/* Both accept NULL. */
TextFormat *text_format_share(TextFormat *format);
void text_format_release(TextFormat *format);

Status text_format_require_tokenizer(const TextFormat *format);

/* Both append. */
Status text_format_encode(const TextFormat *format, Text text, bool with_template, IdList *tokens);
Status text_format_encode_within(const TextFormat *format, Text text, bool with_template,
                                 TokenLimits limits, IdList *tokens);

/* See chat/encoding.h. */
Status text_format_encode_chat(const TextFormat *format, const Chat *chat, TokenLimits limits,
                               Buffer *text, IdList *tokens);

/*
 * A SHA-256 of the chat templates, the added tokens, the tokenizer's stages and the end tokens,
 * and of an adapter's own settings for embeddings and labels. It is the same on every worker.
 * text_format_digest() gives NULL where they all equal those of the model's folder.
 */
const Digest *text_format_behaviour(const TextFormat *format);
const Digest *text_format_digest(const TextFormat *format);

/* NULL if there is no tokenizer. */
const Vocabulary *text_format_vocabulary(const TextFormat *format);
const Tokenizer *text_format_tokenizer(const TextFormat *format);

const ChatFormat *text_format_chat(const TextFormat *format);
const IdList *text_format_end_tokens(const TextFormat *format);
const IdList *text_format_invocation(const TextFormat *format);
const EmbeddingSettings *text_format_embedding(const TextFormat *format);
const ClassifierSettings *text_format_classifier(const TextFormat *format);
