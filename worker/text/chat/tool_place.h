/* Where a chat template looks for a chat's tools. Most read the variable `tools`, but not all. */
#pragma once

#include "worker/text/chat/chat_format.h"

typedef enum {
    PLACE_TOOLS,
    PLACE_XML_TOOLS,       /* This variable is SmolLM3's. */
    PLACE_AVAILABLE_TOOLS, /* This variable is Granite 3's. */
    PLACE_SYSTEM_MESSAGE,  /* Phi-4-mini reads JSON text in that message's field `tools`. */
    PLACE_NONE,            /* The template gets no tools. */
} ToolPlace;

/*
 * Puts a chat's tools where the template looks. The chat must hold its own references, as one from
 * chat_share does. JSON is copied before it is changed, so other chats are not affected.
 */
Status tool_place_apply(ToolPlace place, Chat *chat);
