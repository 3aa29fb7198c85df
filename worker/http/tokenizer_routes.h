/* The routes that need an adapter's tokenizer, and not the engine. */
#pragma once

#include "worker/http/server/json_bodies.h"

/*
 * Gives a route's response. `format` is the adapter's, or NULL. The caller releases the response,
 * and then stops the meter.
 */
typedef Status TokenizerAnswer(HttpRequest *request, const TextFormat *format, json_t *body,
                               json_t **response);

TokenizerAnswer tokenizer_answer_tokenize;   /* vLLM's /tokenize */
TokenizerAnswer tokenizer_answer_detokenize; /* vLLM's /detokenize */

/* Responds with the answer for the adapter that the body's `model` names, or fails. */
Status tokenizer_run_route(HttpRequest *request, json_t *body, TokenizerAnswer *answer);

/* Appends the tokens of a body that has `messages`. */
Status tokenizer_encode_chat(const HttpRequest *request, const TextFormat *format, json_t *body,
                             IdList *tokens);
