#include "worker/engine/prompt.h"

#include "worker/text/text_stream.h"

Status prompt_check_count(const Engine *engine, size_t count)
{
    if (count == 0) {
        return failure(STATUS_INVALID_ARGUMENT, "there are no prompts; at least one is needed");
    }
    if (count > engine->max_prompts) {
        return failure(STATUS_RESOURCE_EXHAUSTED, "%zu prompts is more than the queue's %zu", count,
                       engine->max_prompts);
    }
    return success();
}

static Status check_length(const Engine *engine, size_t count)
{
    if (count >= engine->model.config.max_context) {
        return failure(STATUS_OUT_OF_RANGE,
                       "%zu tokens leave no room for an answer in the model's context of %zu",
                       count, engine->model.config.max_context);
    }
    if (count > engine->limits.context) {
        return failure(STATUS_RESOURCE_EXHAUSTED,
                       "%zu tokens can never fit the KV pool of %zu; raise --kv-tokens", count,
                       engine->limits.context);
    }
    return success();
}

Status prompt_check(const Engine *engine, const Prompt *prompt, bool has_vocabulary)
{
    TRY(engine_check_tokens(engine, prompt->tokens, prompt->token_count));
    TRY(check_length(engine, prompt->token_count));
    TRY(sampling_check(&prompt->sampling));
    TRY(penalties_check(&prompt->penalties, engine->limits.vocab_size));
    TRY(text_stream_check_stops(prompt->stops, prompt->stop_count));

    if (prompt->stop_count > 0 && !has_vocabulary) {
        return failure(STATUS_FAILED_PRECONDITION,
                       "stop strings need a tokenizer.json, and the model has none");
    }
    return success();
}
