/*
 * The experts that each token took, in the shapes of vLLM and SGLang.
 *
 * Only a prompt's first choice gets the experts of the whole prompt from the engine. The others
 * copy them from it, so that they can share its pages: see prompts_add_choice.
 */
#pragma once

#include "worker/http/completion.h"

/* Returns whether a choice has ended before the first choice has the experts that they share. */
bool completion_awaits_experts(const Completion *completion, size_t index);

/* These two own `object`, and return NULL if memory runs out. */

/* Adds vLLM's `routed_experts` to a choice, if it is asked for and the choice has ended. */
json_t *completion_with_experts(const Completion *completion, size_t index, json_t *object);

/* Adds SGLang's `sglext` to a response, if it is asked for. It has only the first choice's. */
json_t *completion_with_sglext(const Completion *completion, json_t *object);
