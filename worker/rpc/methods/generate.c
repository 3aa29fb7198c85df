/* Generate: its prompts. answers.c sends what comes of them. */
#include "common/cancellation.h"
#include "worker/rpc/methods/answers.h"
#include "worker/rpc/methods/chat.h"
#include "worker/rpc/methods/methods.h"
#include "worker/rpc/methods/wire.h"

static Status add_input(const Serving *serving, const Wire__Prompt *wire, PromptInput input,
                        Prompts *prompts)
{
    if (wire->input_case == WIRE__PROMPT__INPUT_TEXT) {
        Text text = text_from_wire(wire->text);
        input.text = &text;
        return prompts_add(prompts, serving->model, &input);
    }
    if (wire->input_case == WIRE__PROMPT__INPUT_TOKENS) {
        return prompts_add(prompts, serving->model, &input);
    }
    if (wire->input_case != WIRE__PROMPT__INPUT_CHAT) {
        return failure(STATUS_INVALID_ARGUMENT, "it has no 'text', 'tokens' or 'chat'");
    }

    Chat chat = {0};
    Status status = chat_from_wire(wire->chat, &chat);
    if (!failed(status)) {
        input.chat = &chat;
        status = prompts_add(prompts, serving->model, &input);
    }
    chat_free(&chat);
    return status;
}

static Status read_choices(const Wire__Choices *wire, OutputFormat *format)
{
    if (wire->n_choices == 0) {
        return failure(STATUS_INVALID_ARGUMENT, "'choice' must have at least one");
    }
    for (size_t index = 0; index < wire->n_choices; index++) {
        TRY(output_format_read(format, FORMAT_CHOICE, "choice",
                               text_from_wire(wire->choices[index])));
    }
    return success();
}

static Status read_shape(const Wire__Prompt *wire, AnswerShape *shape)
{
    OutputFormat *format = &shape->format;

    if (wire->input_case == WIRE__PROMPT__INPUT_CHAT) {
        TRY(chat_shape_from_wire(wire->chat, shape));
    }

    switch (wire->constraint_case) {
    case WIRE__PROMPT__CONSTRAINT_JSON_SCHEMA:
        return output_format_read(format, FORMAT_SCHEMA, "json_schema",
                                  text_from_wire(wire->json_schema));
    case WIRE__PROMPT__CONSTRAINT_REGEX:
        return output_format_read(format, FORMAT_REGEX, "regex", text_from_wire(wire->regex));
    case WIRE__PROMPT__CONSTRAINT_GRAMMAR:
        return output_format_read(format, FORMAT_GRAMMAR, "grammar", text_from_wire(wire->grammar));
    case WIRE__PROMPT__CONSTRAINT_CHOICE:
        return read_choices(wire->choice, format);
    default:
        return success();
    }
}

static Prompt settings_from_wire(const Wire__Prompt *wire, const char *adapter)
{
    bool has_tokens = wire->input_case == WIRE__PROMPT__INPUT_TOKENS;

    return (Prompt){
        .tokens = has_tokens ? wire->tokens->ids : NULL,
        .token_count = has_tokens ? wire->tokens->n_ids : 0,
        .adapter = adapter,
        .priority = wire->priority,
        .sampling = sampling_from_wire(wire->sampling),
        .penalties = {wire->presence_penalty, wire->frequency_penalty, wire->repetition_penalty},
        .allowed_tokens = {wire->allowed_token_ids, wire->n_allowed_token_ids},
        .wants_logprobs = wire->answer_scoring_case == WIRE__PROMPT__ANSWER_SCORING_LOGPROBS,
        .top_count = wire->logprobs,
        .scores_prompt = wire->scoring_case == WIRE__PROMPT__SCORING_PROMPT_LOGPROBS,
        .prompt_top_count = wire->prompt_logprobs,
        .experts = {wire->routing_case == WIRE__PROMPT__ROUTING_ROUTED_EXPERTS_START,
                    wire->routed_experts_start},
        .readout.kind = wire->prompt_only ? OUTPUT_NONE : OUTPUT_TOKEN,
        .stop = {.max_tokens = wire->max_tokens,
                 .min_tokens = wire->min_tokens,
                 .ignores_end_tokens = wire->ignore_eos,
                 .stop_tokens = {wire->stop_token_ids, wire->n_stop_token_ids},
                 .includes_stop = wire->include_stop_str_in_output},
        .special_tokens = wire->keep_special_tokens ? SPECIAL_KEEP : SPECIAL_SKIP,
    };
}

typedef struct {
    const Serving *serving;
    const Wire__GenerateRequest *wire;
    Call *call;
} Request;

static Status add_prompt(const Request *request, const Wire__Prompt *wire, Prompts *prompts)
{
    const Serving *serving = request->serving;
    char adapter[MAX_ADAPTER_NAME + 1];

    TRY(string_from_wire(wire->adapter, "adapter", MAX_ADAPTER_NAME, adapter));
    record_name_adapter(&request->call->record, adapter);

    Prompt settings = settings_from_wire(wire, adapter);
    AnswerShape shape = {0};
    PromptInput input = {&settings, .shape = &shape};
    TRY(salt_of(text_from_wire(wire->cache_salt), &settings.scope.salt));
    TRY(scope_set_caller(&settings.scope, call_certificate(request->call),
                         text_from_wire(wire->user)));
    TRY(truncation_of(wire->truncate_prompt_tokens, &input.truncation));

    TRY(exchange_find_format(serving, adapter, &input.format));

    Status status = read_shape(wire, &shape);
    if (!failed(status)) {
        status = add_input(serving, wire, input, prompts);
    }
    output_format_free(&shape.format);
    tool_use_free(&shape.tools);
    text_format_release(input.format);

    for (size_t index = 0; index < wire->n_stop && !failed(status); index++) {
        status = prompts_add_stop(prompts, text_from_wire(wire->stop[index]));
    }
    return status;
}

static Status read_prompts(void *argument, Prompts *prompts)
{
    const Request *request = argument;
    const Wire__GenerateRequest *wire = request->wire;

    TRY(prompts_create(request->serving->model, wire->n_prompts, prompts));
    for (size_t index = 0; index < wire->n_prompts; index++) {
        TRY(cancellation_check());
        TRY(status_of_prompt(index, add_prompt(request, wire->prompts[index], prompts)));
    }
    return prompts_charge_generation(prompts, request->serving->model);
}

Status handle_generate(const Serving *serving, Call *call, const void *wire)
{
    Request request = {serving, wire, call};

    TRY(engine_check_admission(serving->model->engine));
    return answers_stream(serving, call, (Caller){read_prompts, &request, &call->record});
}
