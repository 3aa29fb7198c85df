/* Fits a history's reasoning, and the effort that a chat asks for, to the chat's template. */
#pragma once

#include "worker/text/chat/probe.h"
#include "worker/text/chat/turns.h"

/* `source` is the template's. The turns must be otherwise complete. */
Status reasoning_fit_turns(Probe *probe, Text source, Turns *turns);

/* The chat must hold its own references, as for tool_place_apply. */
Status reasoning_fit_effort(Text source, Chat *chat);
