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

/* Describes the chat's tools, with an example of a call. */
Status wording_describe_tools(const Chat *chat, const CallFormat *format, Writing *writing);

/* Writes only the chat's tools, as a JSON list of functions. */
Status wording_list_functions(const Chat *chat, Writing *writing);

Status wording_write_json(const Chat *chat, const json_t *value, Writing *writing);

Status wording_list_documents(const Chat *chat, Writing *writing);

/* Writes a message's `tool_calls` as the model would have written them. */
Status wording_write_calls(const Chat *chat, const json_t *calls, const CallFormat *format,
                           Writing *writing);

Status wording_write_result(Text result, Writing *writing);
