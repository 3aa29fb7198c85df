/*
 * Anthropic's /v1/messages. A request is rewritten as an OpenAI chat, and its answer as a message.
 * A function that returns JSON returns NULL if memory runs out.
 */
#pragma once

#include "worker/http/completion.h"
#include "worker/http/tokenizer_routes.h"

/* The fields that anthropic_as_chat applies. */
#define ANTHROPIC_CHAT_INPUTS \
    "messages system tools thinking output_config chat_template_kwargs parse_special_tokens "

/* Converts the request's `system` and `messages` to chat messages, and appends them (history.c). */
Status anthropic_write_messages(json_t *body, json_t *messages);

/* Converts the request to a chat's body (chat.c). The caller releases `chat` even on failure. */
Status anthropic_as_chat(json_t *body, json_t **chat);

/* Lists the tools that the prompt leaves out, because only Anthropic has their definitions. */
json_t *anthropic_ignored_tools(const json_t *body);

/* message.c writes the response: a message with a content block for each part of the reply. */

/* These return a message and a block as a stream opens them, with no content yet. */
json_t *anthropic_empty_message(const Completion *completion);
json_t *anthropic_empty_block(const Part *part);

/* Returns an object with the `stop_reason` and the `stop_sequence` of a finished answer. */
json_t *anthropic_ending(const Completion *completion);
json_t *anthropic_usage(const Completion *completion, bool has_ended);

/* Clients send a thinking block back only if it has a signature. The worker never checks one. */
static inline const char *anthropic_signature(const Completion *completion)
{
    return completion->id;
}

Status anthropic_append_message(Completion *completion, Buffer *body);

/* The events of a streamed message (events.c). */
extern const Framing anthropic_framing;

/* Returns the body of an error response in Anthropic's shape (errors.c). */
json_t *anthropic_error(const HttpRequest *request, unsigned http_code, Status status);

/* Answers /v1/messages/count_tokens (dialect.c). */
TokenizerAnswer anthropic_answer_count;
