/* Anthropic's /v1/messages and /v1/messages/count_tokens: a chat in another shape. */
#include "worker/http/anthropic/anthropic.h"
#include "worker/http/fields.h"
#include "worker/http/inputs.h"
#include "worker/http/routes.h"
#include "worker/http/server/meter.h"
#include "worker/http/shape.h"

/*
 * No value of these changes the answer. With `safeguards`, Claude Code asks the server to judge the
 * calls too. It judges them itself when the response has no `safeguard_results`.
 */
#define HARMLESS                                                                         \
    "cache_control speed inference_geo billing_policy diagnostics betas anthropic_beta " \
    "safeguards "

#define APPLIED                                      \
    COMMON_PARAMETERS ANTHROPIC_CHAT_INPUTS HARMLESS \
        "max_tokens stop_sequences tool_choice output_format context_management"

/* Claude Code asks for this edit. The template decides whose reasoning a prompt keeps. */
static Status check_edits(const json_t *management)
{
    const json_t *edits = json_field(management, "edits");

    for (size_t index = 0; index < json_array_size(edits); index++) {
        const json_t *edit = json_array_get(edits, index);

        if (!starts_with(json_text(json_field(edit, "type")).data, "clear_thinking_")) {
            return status_of_item(
                "edits", index,
                json_unsupported_field(edit, "type", "shorten the history in the client"));
        }
    }
    return success();
}

static Status check_fields(json_t *body)
{
    static const char *const objects[] = {"metadata", "thinking", "tool_choice", "output_config",
                                          "context_management"};

    TRY(fields_refuse_others(body, APPLIED));
    if (json_field(body, "stop") != NULL) {
        return json_unsupported_field(body, "stop", "use 'stop_sequences'");
    }

    for (size_t index = 0; index < COUNT_OF(objects); index++) {
        const json_t *value = json_field(body, objects[index]);

        if (value != NULL && !json_is_object(value)) {
            return json_wrong_field(body, objects[index], "an object");
        }
    }
    TRY(status_of_field("output_config",
                        fields_refuse_unknown(json_field(body, "output_config"), "format effort")));
    return status_of_field("context_management",
                           check_edits(json_field(body, "context_management")));
}

static Status read_tool_choice(const json_t *choice, ToolUse *use)
{
    TRY(json_get_bool(choice, "disable_parallel_tool_use", &use->is_single));

    if (json_field_is(choice, "type", "tool")) {
        use->choice = TOOLS_REQUIRED;
        use->name = json_text(json_field(choice, "name"));
        return use->name.size > 0 ? success() : json_wrong_field(choice, "name", "a tool's name");
    }
    if (json_field_is(choice, "type", "any")) {
        use->choice = TOOLS_REQUIRED;
    } else if (json_field_is(choice, "type", "none")) {
        use->choice = TOOLS_NONE;
    } else if (choice != NULL && !json_field_is(choice, "type", "auto")) {
        return json_wrong_field(choice, "type", "auto, any, tool or none");
    }
    return success();
}

/* `output_format` is the field's name in the beta, which clients still send. */
static Status read_format(const json_t *body, OutputFormat *format)
{
    const json_t *typed = json_field(json_field(body, "output_config"), "format");
    const json_t *in_beta = json_field(body, "output_format");

    TRY(shape_read_typed_format("output_config.format", typed, format));
    return shape_read_typed_format("output_format", in_beta, format);
}

/* The end user is moved to where OpenAI's requests name theirs, beside a gateway's `user`. */
static Status move_user(json_t *body)
{
    const json_t *metadata = json_field(body, "metadata");
    json_t *user = json_field(metadata, "user_id");

    TRY(status_of_field("metadata", json_get_string(metadata, "user_id", &(const char *){NULL})));
    return user == NULL || json_object_set(body, "safety_identifier", user) == 0
               ? success()
               : out_of_memory("a request");
}

static Status read_parameters(json_t *body, Parameters *parameters)
{
    static const ReplySyntax only_text;

    TRY(check_fields(body));
    TRY(status_of_field("tool_choice", read_tool_choice(json_field(body, "tool_choice"),
                                                        &parameters->shape.tools)));
    TRY(read_format(body, &parameters->shape.format));
    TRY(move_user(body));

    parameters->shape.separates_known_reasoning = true;
    parameters->hides_reasoning = json_field_is(json_field(body, "thinking"), "display", "omitted");
    parameters->common.syntax = &only_text;
    return parameters_read(body, UINT32_MAX, parameters);
}

/* A constraint starts at the answer's first token, and would not see what the prefill has begun. */
static Status check_prefill(const json_t *chat, const OutputFormat *format)
{
    return json_is_true(json_field(chat, "continue_final_message")) && format->kind != FORMAT_TEXT
               ? status_about(format->field,
                              failure(STATUS_INVALID_ARGUMENT,
                                      "'%s' cannot follow a final message of the assistant's",
                                      format->field))
               : success();
}

static Status read_prompts(json_t *body, const Parameters *parameters, const Model *model,
                           TextFormat *format, Prompts *prompts)
{
    json_t *chat = NULL;
    Status status = anthropic_as_chat(body, &chat);

    if (!failed(status)) {
        status = check_prefill(chat, &parameters->shape.format);
    }
    if (!failed(status)) {
        status = inputs_from_messages(chat, parameters, model, format, prompts);
    }
    json_decref(chat);
    return status;
}

const Dialect anthropic_dialect = {
    .id_prefix = "msg_",
    .framing = &anthropic_framing,
    .read_parameters = read_parameters,
    .read_prompts = read_prompts,
    .append_whole = anthropic_append_message,
};

Status anthropic_answer_count(HttpRequest *request, const TextFormat *format, json_t *body,
                              json_t **response)
{
    json_t *chat = NULL;
    IdList tokens = {0};

    TRY(check_fields(body));
    meter_start(request);

    Status status = anthropic_as_chat(body, &chat);
    if (!failed(status)) {
        status = tokenizer_encode_chat(request, format, chat, &tokens);
    }
    if (!failed(status)) {
        *response = json_pack("{sI}", "input_tokens", (json_int_t)tokens.count);
    }
    id_list_free(&tokens);
    json_decref(chat);
    return status;
}

Status route_count_tokens(const Serving *serving, HttpRequest *request, json_t *body)
{
    (void)serving;
    return tokenizer_run_route(request, body, anthropic_answer_count);
}
