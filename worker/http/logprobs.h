/* A choice's `logprobs`, in the two shapes that OpenAI has. Both give NULL for no memory. */
#pragma once

#include "kernels/operands.h"
#include "loader/json.h"
#include "loader/vocabulary.h"

typedef struct {
    const Vocabulary *vocabulary;
    const Sampled *tokens;
    size_t count;
    size_t top_count;
} Logprobs;

json_t *logprobs_for_chat(const Logprobs *logprobs);

/* `offset` is how many characters came before these tokens. It is moved past them. */
json_t *logprobs_for_text(const Logprobs *logprobs, size_t *offset);
