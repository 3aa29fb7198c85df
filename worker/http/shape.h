/* Reads the fields that constrain a request's answer. The results point into the body. */
#pragma once

#include "worker/constraints/answer_rules.h"

/* Reads OpenAI's `response_format`, and vLLM's `structured_outputs` and `guided_…`. */
Status shape_read_format(const json_t *body, OutputFormat *format);

/*
 * Reads `typed`, an object whose `type` is "text", "json_object" or "json_schema". `field` is its
 * name in the request, for error messages.
 */
Status shape_read_typed_format(const char *field, const json_t *typed, OutputFormat *format);

/* Reads `tool_choice` and `parallel_tool_calls`, in the form of a chat or of /v1/responses. */
Status shape_read_tool_use(const json_t *body, ToolUse *use);
