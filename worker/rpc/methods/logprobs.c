#include "worker/rpc/methods/logprobs.h"

#include <stdlib.h>

#include "common/sizes.h"
#include "worker/engine/generation/mailbox.h"

typedef struct WireLogprobs {
    Wire__TokenLogprobs message;
    uint32_t top_tokens[MAX_TOP_LOGPROBS];
    float top_logprobs[MAX_TOP_LOGPROBS];
} WireLogprobs;

/* Without the token that it is about. */
static Wire__TokenLogprobs *alternatives_to_wire(const Sampled *output, size_t top_count,
                                                 WireLogprobs *wire)
{
    Wire__TokenLogprobs *message = &wire->message;

    wire__token_logprobs__init(message);
    message->n_top_tokens = message->n_top_logprobs = top_count;
    message->top_tokens = wire->top_tokens;
    message->top_logprobs = wire->top_logprobs;

    for (size_t place = 0; place < top_count; place++) {
        wire->top_tokens[place] = output->top_logprobs[place].token;
        wire->top_logprobs[place] = output->top_logprobs[place].logprob;
    }
    return message;
}

Status logprob_list_of_answer(const Sampled *outputs, size_t count, size_t top_count,
                              LogprobList *list)
{
    *list = (LogprobList){calloc(count + 1, sizeof(Wire__TokenLogprobs *)), count,
                          calloc(count + 1, sizeof(WireLogprobs))};
    if (list->messages == NULL || list->storage == NULL) {
        return out_of_memory("logprobs");
    }

    for (size_t index = 0; index < count; index++) {
        list->messages[index] =
            alternatives_to_wire(&outputs[index], top_count, &list->storage[index]);
        list->messages[index]->token = outputs[index].token;
        list->messages[index]->logprob = outputs[index].logprob;
    }
    return success();
}

/* The same of the tokens that they have scored. */
static Status list_of_prompt(const Sampled *outputs, size_t count, size_t top_count,
                             LogprobList *list)
{
    TRY(logprob_list_of_answer(outputs, count, top_count, list));

    for (size_t index = 0; index < count; index++) {
        list->messages[index]->token = outputs[index].scored.token;
        list->messages[index]->logprob = outputs[index].scored.logprob;
        list->messages[index]->rank = outputs[index].scored_rank;
    }
    return success();
}

void logprob_list_free(LogprobList *list)
{
    free(list->messages);
    free(list->storage);
}

static Status send_scores(Call *call, size_t index, const Sampled *scores, size_t count,
                          size_t top_count)
{
    Wire__GenerateResponse response = WIRE__GENERATE_RESPONSE__INIT;
    LogprobList list;
    Status status = list_of_prompt(scores, count, top_count, &list);

    if (!failed(status)) {
        response.index = (uint32_t)index;
        response.n_prompt_logprobs = list.count;
        response.prompt_logprobs = list.messages;
        status = call_send(call, &response.base);
    }
    logprob_list_free(&list);
    return status;
}

Status logprobs_send_for_prompt(Call *call, size_t index, const Prompt *prompt,
                                const Buffer *scores)
{
    size_t count = scores->size / sizeof(Sampled);

    for (size_t first = 0; first < count; first += LOGPROBS_PER_EVENT) {
        TRY(send_scores(call, index, (const Sampled *)scores->data + first,
                        smaller(LOGPROBS_PER_EVENT, count - first), prompt->prompt_top_count));
    }
    return success();
}
