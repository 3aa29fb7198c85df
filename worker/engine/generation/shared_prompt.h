/* What the engine derives from a prompt once, for all the choices that answer it. */
#pragma once

#include "worker/engine/generation/mask.h"
#include "worker/engine/speculation/history.h"

/* Zeroed, it can be freed. Only `page_keys` changes once it is made. */
typedef struct {
    Buffer page_keys; /* See Extension. */
    PromptMasks masks;
    Adjustments adjustments; /* For the first token. */
    NgramIndex index;        /* For drafts. It is empty if none will be made. */

    Buffer sorted_biases;
    const Buffer *biases; /* Points to `sorted_biases`, or to those of an earlier prompt. */
    const Prompt *prompt;
} SharedPrompt;

/*
 * The prompt has been checked, and must outlast the result. `previous` is NULL, or the prompt
 * before it in the same request. Free it whether or not this succeeds.
 */
Status shared_prompt_create(const EngineInfo *info, const Prompt *prompt,
                            const SharedPrompt *previous, SharedPrompt *shared);
void shared_prompt_free(SharedPrompt *shared);
