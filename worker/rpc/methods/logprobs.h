/* Puts logprobs into the responses of Generate. */
#pragma once

#include "proto/worker.pb-c.h"
#include "worker/engine/generation/prompt.h"
#include "worker/rpc/calls/call.h"

/* The value of a repeated TokenLogprobs field. A zeroed list is empty. */
typedef struct {
    Wire__TokenLogprobs **messages;
    size_t count;
    struct WireLogprobs *storage;
} LogprobList;

/* Lists the logprobs of generated tokens. Free the list whether or not this succeeds. */
Status logprob_list_of_answer(const Sampled *outputs, size_t count, size_t top_count,
                              LogprobList *list);
void logprob_list_free(LogprobList *list);

/* Sends the logprobs of prompt `index`. `scores` is an array of Sampled, and may be empty. */
Status logprobs_send_for_prompt(Call *call, size_t index, const Prompt *prompt,
                                const Buffer *scores);
