/* What the engine derives from a prompt once, for all the choices that answer it. */
#pragma once

#include "worker/engine/generation/mask.h"
#include "worker/engine/speculation/history.h"

/* Only `page_keys` changes after creation. A zeroed SharedPrompt can be freed. */
typedef struct {
    Buffer page_keys; /* See Extension in scheduler/sequence.h. */
    PromptMasks masks;
    Adjustments adjustments; /* The adjustments for the first token. */

    /* The index that drafts are found in. It is empty if none will be made. */
    NgramIndex index;

    Buffer sorted_biases;
    const Buffer *biases; /* Points to `sorted_biases`, or to those of an earlier prompt. */
    const Prompt *prompt;
} SharedPrompt;

/*
 * `prompt` must have been checked, and must outlast the result. `previous` is NULL, or belongs to
 * the prompt before it in the same request. Free the result whether or not this succeeds.
 */
Status shared_prompt_create(const EngineInfo *info, const Prompt *prompt,
                            const SharedPrompt *previous, SharedPrompt *shared);
void shared_prompt_free(SharedPrompt *shared);
