/*
 * What the worker writes into a chat's messages where the template would leave something out.
 *
 * Each function appends. The worker's own words are trusted, so a marker among them becomes its
 * special token. What comes from the chat stays text.
 */
#pragma once

#include "worker/text/chat/chat_format.h"
#include "worker/text/jinja/writing.h"
#include "worker/text/output/call_format.h"

#define DEFAULT_SYSTEM_PROMPT "You are a helpful assistant."

/* The chat's tools, with an example of a call. */
Status wording_describe_tools(const Chat *chat, const CallFormat *format, Writing *writing);

/* The chat's tools alone, as a JSON list of functions. */
Status wording_list_functions(const Chat *chat, Writing *writing);

Status wording_list_documents(const Chat *chat, Writing *writing);

/* `calls` is a list of the chat's `tool_calls`. */
Status wording_write_calls(const Chat *chat, const json_t *calls, const CallFormat *format,
                           Writing *writing);

Status wording_write_result(Text result, Writing *writing);
