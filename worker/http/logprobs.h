/*
 * Writes logprobs as JSON, in the shapes of OpenAI's chats, OpenAI's completions and vLLM's
 * `prompt_logprobs`. A function that returns JSON returns NULL if memory runs out.
 */
#pragma once

#include "common/json/json.h"
#include "kernels/operands.h"
#include "worker/text/vocabulary.h"

/* The logprobs of some generated tokens, each with its `top_count` likeliest alternatives. */
typedef struct {
    const Vocabulary *vocabulary;
    const Sampled *tokens;
    size_t count;
    size_t top_count;
} Logprobs;

typedef struct {
    const uint32_t *tokens;
    size_t count;
    const Sampled *scores; /* There are `count` - 1, since nothing predicts the first token. */
} ScoredPrompt;

json_t *logprobs_for_chat(const Logprobs *logprobs);

/* The four lists of a completion's `logprobs`, which have an entry for each token. */
typedef struct {
    json_t *tokens;
    json_t *values;
    json_t *top;
    json_t *offsets;
} LogprobColumns;

/* Each start needs a finish, which moves the four lists into the object that it returns. */
LogprobColumns logprob_columns_start(void);
json_t *logprob_columns_finish(LogprobColumns columns);

/* Adds one of the answer's tokens. */
void logprob_columns_add(LogprobColumns *columns, const Logprobs *logprobs, size_t index,
                         size_t offset);

/* Adds all of a prompt's tokens, with as many alternatives as the answer's. */
void logprob_columns_add_prompt(LogprobColumns *columns, const Logprobs *logprobs,
                                const ScoredPrompt *prompt, const uint32_t *offsets);

/* Returns vLLM's `prompt_logprobs`. */
json_t *logprobs_for_prompt(const Vocabulary *vocabulary, const ScoredPrompt *prompt,
                            size_t top_count);
