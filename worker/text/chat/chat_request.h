/* A chat, and all else that its prompt depends on. */
#pragma once

#include "worker/text/chat/text_format.h"
#include "worker/text/output/call_format.h"

typedef struct {
    const TextFormat *format;
    const Chat *chat;
    const CallFormat *call_format; /* The operator's choice, or NULL for the template's own. */
    bool forbids_calls;            /* The answer is text, so any way of showing tools will do. */
} ChatRequest;
