/* Logprobs, in OpenAI's two shapes and in vLLM's. Each function gives NULL for no memory. */
#pragma once

#include "kernels/operands.h"
#include "loader/json.h"
#include "loader/vocabulary.h"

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
    Text text;
} ScoredPrompt;

json_t *logprobs_for_chat(const Logprobs *logprobs);

/*
 * `echoed`, unless it is NULL, comes before the answer's tokens. `offset` is how many characters
 * came before all these, and is moved past them.
 */
json_t *logprobs_for_text(const Logprobs *logprobs, const ScoredPrompt *echoed, size_t *offset);

/* vLLM's `prompt_logprobs`. It does not need the prompt's text. */
json_t *logprobs_for_prompt(const Vocabulary *vocabulary, const ScoredPrompt *prompt,
                            size_t top_count);
