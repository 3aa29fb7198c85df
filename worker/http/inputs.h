/* A completion's `prompt` or `messages`. */
#pragma once

#include "worker/http/parameters.h"
#include "worker/model/prompts.h"

/* The fields that inputs_read_chat applies. */
#define CHAT_INPUTS "messages add_generation_prompt chat_template_kwargs "

/*
 * Both make a Prompt for each choice of each prompt, in that order. They point into `parameters`.
 * `format` is the adapter's, or NULL.
 */
Status inputs_from_prompt(json_t *body, const Parameters *parameters, const Model *model,
                          const ChatFormat *format, Prompts *prompts);
Status inputs_from_messages(json_t *body, const Parameters *parameters, const Model *model,
                            const ChatFormat *format, Prompts *prompts);

/* One of the body's prompts, as it was sent: a string or a list of ids. */
const json_t *inputs_prompt(const json_t *body, size_t index);

/* Appends a list of ids, which is in the body's `field`. `expected` is for the message. */
Status inputs_read_ids(const json_t *body, const char *field, const json_t *list,
                       const char *expected, IdList *tokens);

/* The chat points into the body, which is changed to what a template expects. */
Status inputs_read_chat(json_t *body, Chat *chat);
