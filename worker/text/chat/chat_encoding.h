/*
 * A chat's tokens. A special token comes only from the template: where a message, a tool or a
 * variable spells one out, it stays text. An adapter's invocation keeps its ids wherever it is.
 */
#pragma once

#include "worker/text/chat/chat_format.h"
#include "worker/text/tokenizer/tokenizer.h"

typedef struct {
    const ChatFormat *format;
    const Tokenizer *tokenizer;
    const IdList *invocation;
} ChatEncoder;

/* `tokens` starts empty, and so does `text`, which receives the chat as it was rendered. */
Status chat_encode(const ChatEncoder *encoder, const Chat *chat, TokenLimits limits, Buffer *text,
                   IdList *tokens);
