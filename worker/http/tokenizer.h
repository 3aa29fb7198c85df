/* The bodies of vLLM's /tokenize and /detokenize. The caller releases each response. */
#pragma once

#include "worker/model/model.h"

/* `format` is the adapter's, or NULL. */
Status tokenizer_answer_tokenize(const Model *model, const TextFormat *format, json_t *body,
                                 json_t **response);
Status tokenizer_answer_detokenize(const Model *model, const TextFormat *format, json_t *body,
                                   json_t **response);
