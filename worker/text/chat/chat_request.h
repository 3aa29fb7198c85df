/* A chat, and all else that its prompt depends on. */
#pragma once

#include "worker/text/chat/text_format.h"
#include "worker/text/output/call_format.h"

typedef struct {
    const TextFormat *format;
    const Chat *chat;

    /* The format from --tool-call-parser, or NULL for the template's own. */
    const CallFormat *call_format;

    /*
     * The answer may not call tools, so a template with an unknown call format may still show them.
     */
    bool forbids_calls;
} ChatRequest;
