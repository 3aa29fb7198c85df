/* Logprobs, in the responses of Generate. */
#pragma once

#include "proto/worker.pb-c.h"
#include "worker/engine/generation/prompt.h"
#include "worker/rpc/calls/call.h"

/* A message's list. Zeroed, it is empty. */
typedef struct {
    Wire__TokenLogprobs **messages;
    size_t count;
    struct WireLogprobs *storage;
} LogprobList;

/* Of the tokens that the outputs have sampled. Free it whether or not this succeeds. */
Status logprob_list_of_answer(const Sampled *outputs, size_t count, size_t top_count,
                              LogprobList *list);
void logprob_list_free(LogprobList *list);

/* `scores` holds Sampled, and may be empty. `index` is the prompt's. */
Status logprobs_send_for_prompt(Call *call, size_t index, const Prompt *prompt,
                                const Buffer *scores);
