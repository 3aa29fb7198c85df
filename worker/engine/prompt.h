/* What a caller asks to have generated. */
#pragma once

#include <stdio.h>

#include "worker/engine/engine.h"
#include "worker/engine/penalties.h"
#include "worker/forward/sampling.h"

typedef struct {
    const uint32_t *tokens;
    size_t token_count;
    const char *adapter; /* A name; empty for the base model. */
    int32_t priority;    /* Lower runs sooner. */

    Sampling sampling;
    Penalties penalties;
    size_t top_count; /* How many of the likeliest tokens to list beside each sampled one. */

    bool scores_prompt; /* Give the logprob of each token of the prompt but the first. */
    size_t prompt_top_count;
    bool is_prompt_only; /* Generate nothing. The prompt may then fill the context. */

    size_t max_tokens; /* 0: until an end token or the context's end. */
    const Text *stops;
    size_t stop_count;
    bool ignore_end_tokens;
    bool has_own_end_token; /* Besides the model's: a chat format's end of turn. */
    uint32_t own_end_token;
} Prompt;

/* Any thread may ask both. What fails here would fail however long it waited. */
Status prompt_check_count(const Engine *engine, size_t count);
Status prompt_check(const Engine *engine, const Prompt *prompt, bool has_vocabulary);

/* Says which prompt a failure is about. */
static inline Status status_of_prompt(size_t index, Status status)
{
    char place[32];

    snprintf(place, sizeof place, "prompt %zu", index);
    return status_within(place, status);
}
