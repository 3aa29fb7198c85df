/* What a chat template does with tools. It is found out by rendering a made-up conversation. */
#pragma once

#include "loader/chat/format.h"
#include "worker/text/call_format.h"

/* A template that fails on that conversation is given the benefit of the doubt. */
typedef struct {
    bool ignores_tools;
    bool drops_calls;
    const CallFormat *format; /* NULL if it is none that we know. */
} ToolTemplate;

/* `chat` gives the template's variables. */
Status tool_template_probe(const ChatFormat *format, const Chat *chat, ToolTemplate *found);
