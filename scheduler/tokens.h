/* A sequence's tokens: a prompt that several sequences may share, and then tokens of its own. */
#pragma once

#include "common/buffer.h"

/* A zeroed Tokens is empty. Whoever holds it frees `own`. */
typedef struct {
    const uint32_t *prompt; /* The prompt is borrowed, and never written. */
    size_t prompt_count;
    IdList own;
} Tokens;

static inline size_t tokens_count(const Tokens *tokens)
{
    return tokens->prompt_count + tokens->own.count;
}

static inline uint32_t tokens_at(const Tokens *tokens, size_t position)
{
    return position < tokens->prompt_count ? tokens->prompt[position]
                                           : tokens->own.items[position - tokens->prompt_count];
}
