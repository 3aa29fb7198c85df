/* The bodies of vLLM's /tokenize and /detokenize. The caller releases each response, and then stops
 * the meter. */
#pragma once

#include "worker/http/json.h"

/* `format` is the adapter's, or NULL. */
Status tokenizer_answer_tokenize(HttpRequest *request, const TextFormat *format, json_t *body,
                                 json_t **response);
Status tokenizer_answer_detokenize(HttpRequest *request, const TextFormat *format, json_t *body,
                                   json_t **response);
