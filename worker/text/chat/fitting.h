/*
 * Rewrites a chat so that its template can render all of it.
 *
 * Templates differ in what they can express. Some ignore tools, drop earlier tool calls, have no
 * system role, or want the user and the assistant to alternate. Only what a template would drop or
 * refuse is rewritten, so every other chat is rendered just as transformers renders it.
 */
#pragma once

#include "worker/text/chat/chat_request.h"
#include "worker/text/chat/turns.h"

/* A zeroed FittedChat is safe to free. */
typedef struct {
    Chat chat;
    const CallFormat *call_format; /* See ChatPrompt.call_format. */
    Turns turns;
} FittedChat;

/* Free `fitted` even after a failure. */
Status chat_fit(const ChatRequest *request, FittedChat *fitted);
void fitted_chat_free(FittedChat *fitted);
