/* Turns a request's `prompt` or `messages` into prompts for the engine. */
#pragma once

#include "worker/http/parameters.h"
#include "worker/model/prompts.h"

/* The fields that inputs_read_chat applies. */
#define CHAT_INPUTS                                                               \
    "messages add_generation_prompt continue_final_message chat_template_kwargs " \
    "add_special_tokens parse_special_tokens tools documents reasoning_effort verbosity "

/*
 * Both functions make one Prompt for each choice, with a prompt's choices next to each other. The
 * Prompts point into `parameters`. `format` is the text format of the request's adapter.
 */
Status inputs_from_prompt(json_t *body, const Parameters *parameters, const Model *model,
                          TextFormat *format, Prompts *prompts);
Status inputs_from_messages(json_t *body, const Parameters *parameters, const Model *model,
                            TextFormat *format, Prompts *prompts);

/* Returns one of the body's prompts as it was sent: a string or a list of ids. */
const json_t *inputs_prompt(const json_t *body, size_t index);

/*
 * Reads the body as a chat, which points into it. The messages are rewritten in place to what a
 * template expects: for example, a list of content parts becomes one string.
 */
Status inputs_read_chat(json_t *body, json_t *long_numbers, Chat *chat);
