#include "worker/engine/generation/prompt.h"

#include "common/sizes.h"
#include "worker/text/output/text_stream.h"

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

    if (!prompt_generates(prompt) && count > context) {
        return prompt_too_long(STATUS_OUT_OF_RANGE,
                               "%zu tokens is more than the model's context of %zu", count,
                               context);
    }
    if (prompt_generates(prompt) && count >= context) {
        return prompt_too_long(
            STATUS_OUT_OF_RANGE,
            "%zu tokens leave no room for an answer in the model's context of %zu", count, context);
    }
    if (count > info->limits.context) {
        return prompt_too_long(STATUS_RESOURCE_EXHAUSTED,
                               "%zu tokens can never fit the KV pool of %zu; raise --kv-tokens",
                               count, info->limits.context);
    }
    return success();
}

size_t prompt_room(const Engine *engine, const Prompt *prompt)
{
    size_t context = engine_info(engine)->limits.context;
    size_t answer = !prompt_generates(prompt)
                        ? 0
                        : larger(larger(prompt->stop.max_tokens, prompt->stop.min_tokens), 1);

    /* If the answer's limit exceeds the context, it says nothing, so one token is reserved. */
    return larger(context - (answer < context ? answer : 1), 1);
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

static Status check_token_set(const char *name, TokenSet tokens, size_t most, size_t vocab_size)
{
    Status status = tokens.count > most
                        ? failure(STATUS_INVALID_ARGUMENT, "%zu ids is over the limit of %zu",
                                  tokens.count, most)
                        : check_in_vocabulary(tokens.ids, tokens.count, vocab_size);

    return status_about(name, status_within(name, status));
}

static Status check_stop_rules(const StopRules *stop, size_t vocab_size)
{
    if (stop->max_tokens > 0 && stop->min_tokens > stop->max_tokens) {
        return status_about("min_tokens",
                            failure(STATUS_INVALID_ARGUMENT,
                                    "min_tokens is %zu, which is more than max_tokens, %zu",
                                    stop->min_tokens, stop->max_tokens));
    }
    TRY(check_token_set("stop_token_ids", stop->stop_tokens, MAX_STOP_TOKENS, vocab_size));
    return text_stream_check_stops(stop->strings, stop->string_count);
}

/* Until it has `min_tokens`, an answer needs an allowed token that does not end it. */
static Status check_can_go_on(const Prompt *prompt, size_t vocab_size)
{
    const StopRules *stop = &prompt->stop;
    TokenSet allowed = prompt->allowed_tokens;

    for (size_t index = 0; index < (allowed.count > 0 ? allowed.count : vocab_size); index++) {
        uint32_t token = allowed.count > 0 ? allowed.ids[index] : (uint32_t)index;

        if (!token_set_has(stop->end_tokens, token) && !token_set_has(stop->stop_tokens, token)) {
            return success();
        }
    }
    return status_about("min_tokens",
                        failure(STATUS_INVALID_ARGUMENT,
                                "min_tokens cannot be met: every allowed token ends the answer"));
}

static Status check_readout(const Prompt *prompt, const ModelConfig *config)
{
    const Readout *readout = &prompt->readout;

    if (prompt->scores_prompt && output_has_values(readout->kind)) {
        return failure(STATUS_INVALID_ARGUMENT,
                       "a prompt that is embedded or classified cannot also give logprobs");
    }
    if (readout->kind == OUTPUT_HIDDEN && readout->pooling.skipped_tokens >= prompt->token_count) {
        return failure(STATUS_INVALID_ARGUMENT,
                       "there is nothing to pool: the input has %zu tokens, and the first %zu are "
                       "its instruction, which pooling leaves out",
                       prompt->token_count, readout->pooling.skipped_tokens);
    }
    return prompt->scores_prompt ? check_has_lm_head(config) : readout_check(readout, config);
}

static Status check_experts(const Prompt *prompt, const ModelConfig *config)
{
    TRY(check_has_experts(config));
    if (prompt->experts.start > prompt->token_count) {
        return failure(STATUS_INVALID_ARGUMENT,
                       "routed_experts are to start at position %zu, but the prompt has only %zu "
                       "tokens",
                       prompt->experts.start, prompt->token_count);
    }
    return success();
}

Status prompt_check(const Engine *engine, const Prompt *prompt)
{
    const EngineInfo *info = engine_info(engine);
    size_t vocab_size = info->limits.vocab_size;

    TRY(engine_check_tokens(engine, prompt->tokens, prompt->token_count));
    TRY(check_readout(prompt, &info->model.config));
    TRY(check_length(info, prompt));
    TRY(prompt->experts.is_wanted ? check_experts(prompt, &info->model.config) : success());
    TRY(check_top_counts(info, prompt));
    TRY(sampling_check(&prompt->sampling));
    TRY(penalties_check(&prompt->penalties, vocab_size));
    TRY(check_token_set("allowed_token_ids", prompt->allowed_tokens, vocab_size, vocab_size));
    TRY(check_stop_rules(&prompt->stop, vocab_size));
    TRY(prompt->stop.min_tokens > 0 ? check_can_go_on(prompt, vocab_size) : success());

    if (prompt->stop.string_count > 0 && prompt->vocabulary == NULL) {
        return failure(STATUS_FAILED_PRECONDITION,
                       "stop strings need a tokenizer.json, and the model has none");
    }
    return success();
}
