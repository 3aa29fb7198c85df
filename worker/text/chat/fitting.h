/*
 * Rewrites a chat so that its template takes all of it.
 *
 * Templates differ in what they can express. Some ignore tools, drop a history's calls, have no
 * system role, or want the user and the assistant to take turns. Only what a template would drop or
 * refuse is rewritten, so every other chat is rendered just as transformers renders it.
 */
#pragma once

#include "worker/text/chat/chat_request.h"
#include "worker/text/chat/turns.h"

/* Zeroed, it can be freed. */
typedef struct {
    Chat chat;
    const CallFormat *call_format; /* As in ChatPrompt. */
    Turns turns;
} FittedChat;

/* Free the result whether or not this succeeds. */
Status chat_fit(const ChatRequest *request, FittedChat *fitted);
void fitted_chat_free(FittedChat *fitted);
