/* A chat as the model gets it: fitted to its template, rendered and tokenized. */
#pragma once

#include "worker/text/chat/chat_request.h"

/* Zeroed, it is empty. */
typedef struct {
    Buffer text;
    IdList tokens;
    const CallFormat *call_format; /* What the prompt asks for; NULL if the chat has no tools. */
} ChatPrompt;

/* Free the prompt whether or not this succeeds. */
Status chat_prompt_encode(const ChatRequest *request, TokenLimits limits, ChatPrompt *prompt);
void chat_prompt_free(ChatPrompt *prompt);

/*
 * Counts the chat's first `tokens` that come of its leading system messages, its tools and its
 * variables alone, and so say nothing of its documents or of the conversation.
 */
Status chat_prompt_count_preamble(const ChatRequest *request, const IdList *tokens, size_t *count);
