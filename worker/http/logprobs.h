/* Logprobs, in OpenAI's two shapes and in vLLM's. Each function gives NULL for no memory. */
#pragma once

#include "common/json/json.h"
#include "kernels/operands.h"
#include "worker/text/vocabulary.h"

/* Of an answer's tokens. */
typedef struct {
    const Vocabulary *vocabulary;
    const Sampled *tokens;
    size_t count;
    size_t top_count;
} Logprobs;

typedef struct {
    const uint32_t *tokens;
    size_t count;
    const Sampled *scores; /* One fewer: nothing predicts the first token. */
} ScoredPrompt;

json_t *logprobs_for_chat(const Logprobs *logprobs);

/* The four lists of a completion's `logprobs`, which have an entry for each token. */
typedef struct {
    json_t *tokens;
    json_t *values;
    json_t *top;
    json_t *offsets;
} LogprobColumns;

/* Finish whatever was started: that takes the lists. */
LogprobColumns logprob_columns_start(void);
json_t *logprob_columns_finish(LogprobColumns columns);

/* Adds one of the answer's tokens. */
void logprob_columns_add(LogprobColumns *columns, const Logprobs *logprobs, size_t index,
                         size_t offset);

/* Adds all of a prompt's tokens, with as many alternatives as the answer's. */
void logprob_columns_add_prompt(LogprobColumns *columns, const Logprobs *logprobs,
                                const ScoredPrompt *prompt, const uint32_t *offsets);

/* vLLM's `prompt_logprobs`. */
json_t *logprobs_for_prompt(const Vocabulary *vocabulary, const ScoredPrompt *prompt,
                            size_t top_count);
