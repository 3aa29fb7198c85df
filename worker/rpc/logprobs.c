#include "worker/rpc/logprobs.h"

#include <stdlib.h>

#include "common/sizes.h"
#include "proto/worker.pb-c.h"

/* With 20 of the likeliest each, that is under 200 KB. Clients take 4 MiB by default. */
enum {
    TOKENS_PER_MESSAGE = 1024
};

typedef struct {
    Wire__TokenLogprobs message;
    uint32_t top_tokens[MAX_TOP_LOGPROBS];
    float top_logprobs[MAX_TOP_LOGPROBS];
} WireLogprobs;

static Wire__TokenLogprobs *score_to_wire(const Sampled *score, size_t top_count,
                                          WireLogprobs *wire)
{
    Wire__TokenLogprobs *message = &wire->message;

    wire__token_logprobs__init(message);
    message->token = score->scored.token;
    message->logprob = score->scored.logprob;
    message->rank = score->scored_rank;
    message->n_top_tokens = message->n_top_logprobs = top_count;
    message->top_tokens = wire->top_tokens;
    message->top_logprobs = wire->top_logprobs;

    for (size_t place = 0; place < top_count; place++) {
        wire->top_tokens[place] = score->top_logprobs[place].token;
        wire->top_logprobs[place] = score->top_logprobs[place].logprob;
    }
    return message;
}

static Status send_scores(Call *call, size_t index, const Sampled *scores, size_t count,
                          size_t top_count)
{
    Wire__TokenLogprobs *messages[TOKENS_PER_MESSAGE];
    WireLogprobs *storage = calloc(count, sizeof *storage);
    if (storage == NULL) {
        return out_of_memory("a prompt's logprobs");
    }

    for (size_t position = 0; position < count; position++) {
        messages[position] = score_to_wire(&scores[position], top_count, &storage[position]);
    }

    Wire__GenerateResponse response = WIRE__GENERATE_RESPONSE__INIT;
    response.index = (uint32_t)index;
    response.n_prompt_logprobs = count;
    response.prompt_logprobs = messages;

    Status status = call_send(call, &response.base);
    free(storage);
    return status;
}

Status logprobs_send_for_prompt(Call *call, size_t index, const Prompt *prompt,
                                const Buffer *scores)
{
    size_t count = scores->size / sizeof(Sampled);

    for (size_t first = 0; first < count; first += TOKENS_PER_MESSAGE) {
        TRY(send_scores(call, index, (const Sampled *)scores->data + first,
                        smaller(TOKENS_PER_MESSAGE, count - first), prompt->prompt_top_count));
    }
    return success();
}
