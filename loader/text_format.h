/*
 * How a model, or one adapter's name, turns text into tokens and back: its tokenizer, its chat
 * format, the tokens that end an answer and those that activate the adapter. What an adapter's
 * files leave open is the model's.
 *
 * A format never changes, and any thread may share and release it. Adapters whose files are the
 * same share one. The model's must outlast its adapters'.
 */
#pragma once

#include "loader/chat/format.h"
#include "loader/text_files.h"
#include "loader/tokenizer/tokenizer.h"

typedef struct TextFormat TextFormat;

/*
 * A malformed tokenizer config or template gives a format in which only chat fails. An adapter's
 * unreadable tokenizer.json gives one in which all text does. text_format_warn logs both.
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

/* The first fails if the tokenizer is unreadable, and the second also if there is none. */
Status text_format_check_tokenizer(const TextFormat *format);
Status text_format_require_tokenizer(const TextFormat *format);

/* Both append. `text` receives the chat as it was rendered. */
Status text_format_encode(const TextFormat *format, Text text, bool with_template, IdList *tokens);
Status text_format_encode_chat(const TextFormat *format, const Chat *chat, Buffer *text,
                               IdList *tokens);

/* The same, but they stop with OUT_OF_RANGE as soon as there are sure to be more than `most`. */
Status text_format_encode_within(const TextFormat *format, Text text, bool with_template,
                                 size_t most, IdList *tokens);
Status text_format_encode_chat_within(const TextFormat *format, const Chat *chat, size_t most,
                                      Buffer *text, IdList *tokens);

/*
 * The SHA-256 of an adapter's text files, which is the same on every worker. It tells apart formats
 * that differ in a chat template, a token or an end token. It is NULL for the model's own format.
 */
const Digest *text_format_digest(const TextFormat *format);

/* NULL if there is no tokenizer. */
const Vocabulary *text_format_vocabulary(const TextFormat *format);

const ChatFormat *text_format_chat(const TextFormat *format);
const IdList *text_format_end_tokens(const TextFormat *format);
const IdList *text_format_invocation(const TextFormat *format);
