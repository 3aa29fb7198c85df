#include "worker/engine/prompt.h"

#include "common/sizes.h"
#include "worker/text/text_stream.h"

Status prompt_check_count(const Engine *engine, size_t count)
{
    size_t most = engine_info(engine)->max_prompts;

    if (count == 0) {
        return failure(STATUS_INVALID_ARGUMENT, "there are no prompts; at least one is needed");
    }
    if (count > most) {
        return failure(STATUS_RESOURCE_EXHAUSTED, "%zu prompts is more than the queue's %zu", count,
                       most);
    }
    return success();
}

static Status check_length(const EngineInfo *info, const Prompt *prompt)
{
    size_t count = prompt->token_count;
    size_t context = info->max_context;

    if (prompt->is_prompt_only && count > context) {
        return failure(STATUS_OUT_OF_RANGE, "%zu tokens is more than the model's context of %zu",
                       count, context);
    }
    if (!prompt->is_prompt_only && count >= context) {
        return failure(STATUS_OUT_OF_RANGE,
                       "%zu tokens leave no room for an answer in the model's context of %zu",
                       count, context);
    }
    if (count > info->limits.context) {
        return failure(STATUS_RESOURCE_EXHAUSTED,
                       "%zu tokens can never fit the KV pool of %zu; raise --kv-tokens", count,
                       info->limits.context);
    }
    return success();
}

static Status check_top_counts(const EngineInfo *info, const Prompt *prompt)
{
    size_t most = smaller(MAX_TOP_LOGPROBS, info->limits.vocab_size);
    size_t count = larger(prompt->top_count, prompt->prompt_top_count);

    if (count > most) {
        return failure(STATUS_INVALID_ARGUMENT,
                       "logprobs of the %zu likeliest tokens is over the limit of %zu", count,
                       most);
    }
    return success();
}

Status prompt_check(const Engine *engine, const Prompt *prompt, bool has_vocabulary)
{
    const EngineInfo *info = engine_info(engine);

    TRY(engine_check_tokens(engine, prompt->tokens, prompt->token_count));
    TRY(check_length(info, prompt));
    TRY(check_top_counts(info, prompt));
    TRY(sampling_check(&prompt->sampling));
    TRY(penalties_check(&prompt->penalties, info->limits.vocab_size));
    TRY(text_stream_check_stops(prompt->stops, prompt->stop_count));

    if (prompt->stop_count > 0 && !has_vocabulary) {
        return failure(STATUS_FAILED_PRECONDITION,
                       "stop strings need a tokenizer.json, and the model has none");
    }
    return success();
}
