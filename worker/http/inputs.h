/* A completion's `prompt` or `messages`. */
#pragma once

#include "worker/http/parameters.h"
#include "worker/model/prompts.h"

/* The fields that inputs_read_chat applies. */
#define CHAT_INPUTS                                                               \
    "messages add_generation_prompt continue_final_message chat_template_kwargs " \
    "add_special_tokens parse_special_tokens tools documents reasoning_effort verbosity "

/*
 * Both make a Prompt for each choice of each prompt, in that order. They point into `parameters`.
 * `format` is that of the request's adapter.
 */
Status inputs_from_prompt(json_t *body, const Parameters *parameters, const Model *model,
                          TextFormat *format, Prompts *prompts);
Status inputs_from_messages(json_t *body, const Parameters *parameters, const Model *model,
                            TextFormat *format, Prompts *prompts);

/* One of the body's prompts, as it was sent: a string or a list of ids. */
const json_t *inputs_prompt(const json_t *body, size_t index);

/* The chat points into the body, which is changed to what a template expects. */
Status inputs_read_chat(json_t *body, json_t *long_numbers, Chat *chat);
