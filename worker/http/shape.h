/* The fields of a request that say what its answer is to be. The shape points into the body. */
#pragma once

#include "worker/constraints/answer_rules.h"

/* OpenAI's `response_format`, and vLLM's `structured_outputs` and `guided_…`. */
Status shape_read_format(const json_t *body, OutputFormat *format);

/* The request's `field`: an object of one of the `type`s "text", "json_object" and "json_schema".
 */
Status shape_read_typed_format(const char *field, const json_t *typed, OutputFormat *format);

/* `tool_choice` and `parallel_tool_calls`, as a chat or a response has them. */
Status shape_read_tool_use(const json_t *body, ToolUse *use);
