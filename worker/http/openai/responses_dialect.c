/* /v1/responses is a chat in another shape. No state is kept: a request has its whole history. */
#include "common/json/exact_json.h"
#include "worker/http/fields.h"
#include "worker/http/inputs.h"
#include "worker/http/openai/responses.h"
#include "worker/http/shape.h"

#define APPLIED                                                                              \
    COMMON_PARAMETERS "input instructions tools tool_choice max_output_tokens text include " \
                      "reasoning chat_template_kwargs separate_reasoning parse_special_tokens"

static Status refuse_state(const json_t *body)
{
    static const char *const names[] = {"previous_response_id", "conversation"};

    for (size_t index = 0; index < COUNT_OF(names); index++) {
        if (json_field(body, names[index]) != NULL) {
            return json_unsupported_field(
                body, names[index], "the worker stores nothing, so send the history as 'input'");
        }
    }
    return success();
}

/* Hosted tools are left out, and reasoning comes in the clear. So only logprobs would be missed. */
static Status check_include(const json_t *body)
{
    const json_t *list = json_field(body, "include");

    for (size_t index = 0; index < json_array_size(list); index++) {
        if (ends_with(json_text(json_array_get(list, index)).data, "logprobs")) {
            return json_unsupported_field(body, "include", "for logprobs, use chat completions");
        }
    }
    return success();
}

static Status check_settings(const json_t *body, const char *field, const char *known)
{
    const json_t *settings = json_field(body, field);

    if (settings != NULL && !json_is_object(settings)) {
        return json_wrong_field(body, field, "an object");
    }
    return status_of_field(field, fields_refuse_unknown(settings, known));
}

static Status read_parameters(json_t *body, Parameters *parameters)
{
    static const ReplySyntax only_text;
    const json_t *format = json_field(json_field(body, "text"), "format");

    TRY(refuse_state(body));
    TRY(fields_refuse_others(body, APPLIED));
    TRY(check_include(body));
    TRY(check_settings(body, "text", "format verbosity"));

    /* Reasoning comes whole, so it needs no summary. The template decides whose to keep. */
    TRY(check_settings(body, "reasoning", "effort summary generate_summary context"));
    TRY(responses_gather_tools(body));

    TRY(shape_read_tool_use(body, &parameters->shape.tools));
    TRY(shape_read_typed_format("text.format", format, &parameters->shape.format));
    TRY(json_get_bool(body, "separate_reasoning", &parameters->shape.separates_reasoning));
    parameters->common.syntax = &only_text;
    return parameters_read(body, UINT32_MAX, parameters);
}

static Status read_prompts(json_t *body, const Parameters *parameters, const Model *model,
                           TextFormat *format, Prompts *prompts)
{
    json_t *chat = json_pack("{sO* sO* sO* sO*}", "chat_template_kwargs",
                             json_field(body, "chat_template_kwargs"), "parse_special_tokens",
                             json_field(body, "parse_special_tokens"), "reasoning_effort",
                             json_field(json_field(body, "reasoning"), "effort"), "verbosity",
                             json_field(json_field(body, "text"), "verbosity"));
    Status status = chat != NULL ? responses_as_chat(body, parameters->long_numbers, chat)
                                 : out_of_memory("a chat");

    if (!failed(status)) {
        status = inputs_from_messages(chat, parameters, model, format, prompts);
    }
    json_decref(chat);
    return status;
}

static Status append_whole(Completion *completion, Buffer *body)
{
    return append_exact_json(body, response_object(completion, true, success()),
                             completion->parameters.long_numbers);
}

const Dialect responses_dialect = {
    .id_prefix = "resp_",
    .framing = &response_framing,
    .read_parameters = read_parameters,
    .read_prompts = read_prompts,
    .append_whole = append_whole,
};
