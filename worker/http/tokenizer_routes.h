/* The routes that need an adapter's tokenizer, and not the engine. */
#pragma once

#include "worker/http/server/json_bodies.h"

/*
 * Builds a route's response, given the text format of the request's adapter. It may call
 * meter_start, so the caller releases the response first, and then calls meter_stop.
 */
typedef Status TokenizerAnswer(HttpRequest *request, const TextFormat *format, json_t *body,
                               json_t **response);

TokenizerAnswer tokenizer_answer_tokenize;   /* vLLM's /tokenize */
TokenizerAnswer tokenizer_answer_detokenize; /* vLLM's /detokenize */

/* Finds the adapter that the body's `model` names, calls `answer`, and sends its response. */
Status tokenizer_run_route(HttpRequest *request, json_t *body, TokenizerAnswer *answer);

/* Appends the tokens of a body that has `messages`. */
Status tokenizer_encode_chat(const HttpRequest *request, const TextFormat *format, json_t *body,
                             IdList *tokens);
