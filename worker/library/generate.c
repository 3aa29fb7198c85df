#include <stdlib.h>

#include "worker/library/library.h"
#include "worker/model/prompts.h"

_Static_assert((int)FINISH_ERROR == (int)PL_FINISH_ERROR, "Finish has the public numbers");

typedef struct {
    pl_callback callback;
    void *context;
    Status first_failure;
} Relay;

static bool relay_output(void *context, const Output *output)
{
    Relay *relay = context;
    pl_status status = to_public(*output->status);
    pl_output public = {
        .index = output->index,
        .tokens = output->sampled != NULL ? &output->sampled->token : NULL,
        .token_count = output->sampled != NULL,
        .text = output->text.data,
        .text_size = output->text.size,
        .finish = (pl_finish)output->finish,
        .status = &status,
        .routed_experts = output->experts.ids,
        .routed_token_count = output->experts.token_count,
    };

    if (failed(*output->status) && !failed(relay->first_failure)) {
        relay->first_failure = status_of_prompt(output->index, *output->status);
    }
    return relay->callback(relay->context, &public);
}

static Status read_format(const pl_prompt *given, OutputFormat *format)
{
    if (given->json_schema != NULL) {
        TRY(output_format_read(format, FORMAT_SCHEMA, "json_schema", text_of(given->json_schema)));
    }
    if (given->regex != NULL) {
        TRY(output_format_read(format, FORMAT_REGEX, "regex", text_of(given->regex)));
    }
    if (given->grammar != NULL) {
        TRY(output_format_read(format, FORMAT_GRAMMAR, "grammar", text_of(given->grammar)));
    }

    for (size_t index = 0; index < given->choice_count; index++) {
        TRY(require(given->choices, "choices"));
        TRY(require(given->choices[index], "choices[i]"));
        TRY(output_format_read(format, FORMAT_CHOICE, "choices", text_of(given->choices[index])));
    }
    return success();
}

static Status add_with_format(const pl_model *model, const pl_prompt *given, PromptInput input,
                              Prompts *prompts)
{
    AnswerShape shape = {0};
    Status status = read_format(given, &shape.format);

    if (!failed(status)) {
        input.shape = &shape;
        status = prompts_add(prompts, &model->model, &input);
    }
    output_format_free(&shape.format);
    return status;
}

static Status add_prompt(const pl_model *model, const pl_prompt *given, const pl_adapter *adapter,
                         Prompts *prompts)
{
    Prompt prompt = {
        .tokens = given->tokens,
        .token_count = given->tokens != NULL ? given->token_count : 0,
        .adapter = adapter != NULL ? adapter->name : "",
        .sampling = {given->temperature, given->top_k, given->top_p, given->min_p, given->use_seed,
                     given->seed},
        .allowed_tokens = {given->allowed_tokens, given->allowed_token_count},
        .experts = {given->return_routed_experts, given->routed_experts_start},
        .stop = {.max_tokens = given->max_tokens,
                 .min_tokens = given->min_tokens,
                 .ignores_end_tokens = given->ignore_eos,
                 .stop_tokens = {given->stop_tokens, given->stop_token_count},
                 .includes_stop = given->include_stop},
        .special_tokens = given->keep_special_tokens ? SPECIAL_KEEP : SPECIAL_SKIP,
    };
    Text text = text_of(given->text != NULL ? given->text : "");
    PromptInput input = {&prompt, format_of(model, adapter), given->text != NULL ? &text : NULL};

    if (given->text != NULL && given->tokens != NULL) {
        return failure(STATUS_INVALID_ARGUMENT, "it has both 'text' and 'tokens'");
    }
    TRY(given->stop_token_count > 0 ? require(given->stop_tokens, "stop_tokens") : success());
    TRY(given->allowed_token_count > 0 ? require(given->allowed_tokens, "allowed_tokens")
                                       : success());
    TRY(truncation_of(given->truncate_prompt_tokens, &input.truncation));
    TRY(add_with_format(model, given, input, prompts));

    for (size_t index = 0; index < given->stop_count; index++) {
        TRY(require(given->stops, "stops"));
        TRY(require(given->stops[index], "stops[i]"));
        TRY(prompts_add_stop(prompts, text_of(given->stops[index])));
    }
    return success();
}

static Status read_prompts(const pl_model *model, const pl_prompt *given,
                           pl_adapter *const *adapters, size_t count, Prompts *prompts)
{
    TRY(require(model, "model"));
    TRY(prompts_create(&model->model, count, prompts));

    for (size_t index = 0; index < count; index++) {
        const pl_adapter *adapter = adapters != NULL ? adapters[index] : NULL;
        pl_prompt prompt;

        TRY(read_struct(given, index, "prompts", &prompt, sizeof prompt));
        TRY(check_adapter(model, adapter));
        TRY(status_of_prompt(index, add_prompt(model, &prompt, adapter, prompts)));
    }
    return success();
}

static Status run(pl_model *model, const Prompts *prompts, Relay *relay)
{
    GenerationRequest request = prompts_request(prompts, relay_output, relay);

    TRY(require(relay->callback, "callback"));
    TRY(lock_model(model));
    Status status = generation_run(model->model.engine, &request);
    unlock_model(model);

    return failed(status) ? status : relay->first_failure;
}

pl_status pl_generate_with_adapters(pl_model *model, const pl_prompt *prompts,
                                    pl_adapter *const *adapters, size_t prompt_count,
                                    pl_callback callback, void *context)
{
    Prompts list = {0};
    Status status = read_prompts(model, prompts, adapters, prompt_count, &list);

    if (!failed(status)) {
        status = run(model, &list, &(Relay){callback, context});
    }
    prompts_destroy(&list);
    return to_public(status);
}
