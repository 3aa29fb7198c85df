/*
 * Renders a chat and tokenizes it. Special tokens come only from the template: if a message, a tool
 * or a variable spells one out, it stays text, unless the chat sets `parses_special_tokens`. The
 * exception is an activated adapter's invocation, whose special tokens count wherever the whole
 * invocation is spelled.
 */
#pragma once

#include "worker/text/chat/chat_format.h"
#include "worker/text/tokenizer/tokenizer.h"

typedef struct {
    const ChatFormat *format;
    const Tokenizer *tokenizer;
    const IdList *invocation;
} ChatEncoder;

/* `text` receives the rendered chat, and `tokens` its ids. Both must start empty. */
Status chat_encode(const ChatEncoder *encoder, const Chat *chat, TokenLimits limits, Buffer *text,
                   IdList *tokens);
