/* Turns a chat into a prompt: fits it to its template (see fitting.h), renders and tokenizes it. */
#pragma once

#include "worker/text/chat/chat_request.h"

/* A zeroed ChatPrompt is empty. */
typedef struct {
    Buffer text;
    IdList tokens;

    /* The format in which the prompt tells the model to call tools, or NULL if there are none. */
    const CallFormat *call_format;
} ChatPrompt;

/* Free `prompt` even after a failure. */
Status chat_prompt_encode(const ChatRequest *request, TokenLimits limits, ChatPrompt *prompt);
void chat_prompt_free(ChatPrompt *prompt);

/* Gives only the prompt's tokens. `tokens` starts empty, and the caller frees it in any case. */
Status chat_prompt_tokens(const ChatRequest *request, TokenLimits limits, IdList *tokens);

/*
 * Counts how many of the chat's first `tokens` depend only on its leading system messages, tools
 * and variables. Those tokens reveal nothing about the documents or the conversation.
 */
Status chat_prompt_count_preamble(const ChatRequest *request, const IdList *tokens, size_t *count);
