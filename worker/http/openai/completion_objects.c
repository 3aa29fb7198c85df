/* What the responses of all dialects share. */
#include "worker/http/completion.h"

const Vocabulary *completion_vocabulary(const Completion *completion)
{
    return completion->exchange.prompts.items[0].vocabulary;
}

ScoredPrompt completion_prompt(const Completion *completion, size_t index)
{
    size_t first = completion_first_choice(completion, index);
    const Prompt *prompt = &completion->exchange.prompts.items[first];

    return (ScoredPrompt){prompt->tokens, prompt->token_count,
                          (const Sampled *)completion->choices[first].scores.data};
}

Logprobs completion_logprobs(const Completion *completion, size_t index)
{
    const Buffer *sampled = &completion->choices[index].sampled;

    return (Logprobs){
        .vocabulary = completion_vocabulary(completion),
        .tokens = (const Sampled *)sampled->data,
        .count = sampled->size / sizeof(Sampled),
        .top_count = completion->parameters.common.top_count,
    };
}

const char *completion_finish_reason(const Completion *completion, size_t index)
{
    static const char *const reasons[FINISH_KINDS] = {
        [FINISH_STOP] = "stop", [FINISH_LENGTH] = "length"};

    const Reply *reply = exchange_reply(&completion->exchange, index);
    Finish finish = completion->choices[index].finish;

    return finish == FINISH_STOP && reply != NULL && reply->call_count > 0 ? "tool_calls"
                                                                           : reasons[finish];
}

static json_t *count_tokens(size_t prompted, size_t generated)
{
    size_t total = prompted + generated;

    return json_pack("{sI sI sI}", "prompt_tokens", (json_int_t)prompted, "completion_tokens",
                     (json_int_t)generated, "total_tokens", (json_int_t)total);
}

/* A prompt counts once, however many choices it has. */
json_t *completion_usage(const Completion *completion)
{
    const Prompts *prompts = &completion->exchange.prompts;
    size_t prompted = 0;
    size_t cached = 0;

    for (size_t index = 0; index < prompts->count; index += completion->parameters.choices) {
        prompted += prompts->items[index].token_count;
        cached += completion->choices[index].cached_tokens;
    }

    json_t *usage = count_tokens(prompted, completion->generated_tokens);
    json_object_put(&usage, text_of("prompt_tokens_details"),
                    json_pack("{sI}", "cached_tokens", (json_int_t)cached));
    return usage;
}

json_t *completion_choice_usage(const Completion *completion, size_t index, size_t generated)
{
    return count_tokens(completion->exchange.prompts.items[index].token_count, generated);
}

const char *completion_model(const Completion *completion)
{
    return serving_model_name(completion->serving, completion->parameters.common.adapter);
}

json_t *completion_heading(const Completion *completion, const char *kind)
{
    return json_pack("{ss ss sI ss ss}", "id", completion->id, "object", kind, "created",
                     (json_int_t)completion->created, "model", completion_model(completion),
                     "system_fingerprint", exchange_fingerprint(&completion->exchange, 0).text);
}

json_t *completion_object(const Completion *completion, const char *kind, json_t *choices,
                          json_t *usage)
{
    json_t *object = completion_heading(completion, kind);

    json_object_put(&object, text_of("choices"), choices);
    json_object_put(&object, text_of("usage"), usage);
    return object;
}

json_t *completion_with_prompt_logprobs(const Completion *completion, size_t index, json_t *object)
{
    const Parameters *parameters = &completion->parameters;
    ScoredPrompt prompt = completion_prompt(completion, index);

    if (parameters->wants_prompt_logprobs) {
        json_object_put(&object, text_of("prompt_logprobs"),
                        logprobs_for_prompt(completion_vocabulary(completion), &prompt,
                                            parameters->prompt_top_count));
    }
    return object;
}

json_t *completion_with_prompt_ids(const Completion *completion, size_t index, json_t *object)
{
    ScoredPrompt prompt = completion_prompt(completion, index);

    if (completion->parameters.returns_token_ids) {
        json_object_put(&object, text_of("prompt_token_ids"),
                        ids_to_json(prompt.tokens, prompt.count));
    }
    return object;
}

json_t *completion_with_token_ids(Completion *completion, size_t index, json_t *object)
{
    IdList *tokens = &completion->choices[index].tokens;

    if (completion->parameters.returns_token_ids) {
        json_object_put(&object, text_of("token_ids"), ids_to_json(tokens->items, tokens->count));
        tokens->count = 0;
    }
    return object;
}
