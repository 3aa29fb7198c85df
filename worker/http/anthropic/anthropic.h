/* What the files of /v1/messages share. Those that give JSON give NULL for no memory. */
#pragma once

#include "worker/http/completion.h"
#include "worker/http/tokenizer_routes.h"

/* The fields that anthropic_as_chat applies. */
#define ANTHROPIC_CHAT_INPUTS \
    "messages system tools thinking output_config chat_template_kwargs parse_special_tokens "

/* history.c. Appends the chat messages that say what the request's `system` and `messages` do. */
Status anthropic_write_messages(json_t *body, json_t *messages);

/* chat.c. Gives the body of a chat that has the same prompt. Release it also after a failure. */
Status anthropic_as_chat(json_t *body, json_t **chat);

/* The request's tools that the prompt leaves out, since only Anthropic knows what they are. */
json_t *anthropic_ignored_tools(const json_t *body);

/* message.c. A message has a content block for each part of its one reply. */

/* A message as a stream starts it, with no content and no stop reason. */
json_t *anthropic_empty_message(const Completion *completion);
json_t *anthropic_empty_block(const Part *part);

/* The `stop_reason` and the `stop_sequence` of a finished answer. */
json_t *anthropic_ending(const Completion *completion);
json_t *anthropic_usage(const Completion *completion, bool has_ended);

/* Clients send a thinking block back only if it has a signature. The worker never checks one. */
static inline const char *anthropic_signature(const Completion *completion)
{
    return completion->id;
}

Status anthropic_append_message(Completion *completion, Buffer *body);

/* events.c */
extern const Framing anthropic_framing;

/* errors.c */
json_t *anthropic_error(const HttpRequest *request, unsigned http_code, Status status);

/* dialect.c. For /v1/messages/count_tokens. */
TokenizerAnswer anthropic_answer_count;
