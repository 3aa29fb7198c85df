/* Rewrites what a template would refuse in a chat's tools. Their schemas are enforced as sent. */
#pragma once

#include "worker/text/chat/probe.h"

/* The chat must hold its own references, as for tool_place_apply. */
Status tools_fit(Probe *probe, Chat *chat);
