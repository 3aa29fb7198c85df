/* A prompt's logprobs, as responses of Generate. */
#pragma once

#include "worker/engine/prompt.h"
#include "worker/rpc/call.h"

/* `scores` holds Sampled, and may be empty. `index` is the prompt's. */
Status logprobs_send_for_prompt(Call *call, size_t index, const Prompt *prompt,
                                const Buffer *scores);
