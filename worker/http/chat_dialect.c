/* /v1/chat/completions: messages come in, and the assistant's next one goes out. */
#include "worker/http/completion.h"
#include "worker/http/fields.h"
#include "worker/http/inputs.h"

#define APPLIED COMMON_PARAMETERS CHAT_INPUTS "max_completion_tokens top_logprobs"

static Status read_parameters(json_t *body, Parameters *parameters)
{
    TRY(fields_refuse_others(body, APPLIED));
    TRY(json_get_bool(body, "logprobs", &parameters->wants_logprobs));
    TRY(parameters_read_top_count(body, "top_logprobs", &parameters->common.top_count));

    if (parameters->common.top_count > 0 && !parameters->wants_logprobs) {
        return json_wrong_field(body, "logprobs", "true when 'top_logprobs' is set");
    }
    return parameters_read(body, UINT32_MAX, parameters);
}

/*
 * The role alone. OpenAI's libraries take a choice's first chunk as their starting point and then
 * add it like any other, so they would count its logprobs twice.
 */
static json_t *write_opening(const Completion *completion, size_t index)
{
    json_t *logprobs =
        completion->parameters.wants_logprobs ? logprobs_for_chat(&(Logprobs){0}) : json_null();

    return json_pack("{sI s{ss ss sn} so sn}", "index", (json_int_t)index, "delta", "role",
                     "assistant", "content", "", "refusal", "logprobs", logprobs, "finish_reason");
}

/* Takes the message, and puts the choice's text in it. */
static json_t *write_choice(Completion *completion, size_t index, const char *field,
                            json_t *message)
{
    ChoiceState *choice = &completion->choices[index];
    Logprobs logprobs = completion_logprobs(completion, index);
    Text text = text_of_buffer(&choice->text);

    json_object_put(&message, text_of("content"), json_stringn(text.data, text.size));
    json_t *object = json_pack(
        "{sI so so ss?}", "index", (json_int_t)index, field, message, "logprobs",
        completion->parameters.wants_logprobs ? logprobs_for_chat(&logprobs) : json_null(),
        "finish_reason", completion_finish_reason(completion, index));

    buffer_free(&choice->text);
    buffer_free(&choice->sampled);
    return object;
}

static json_t *write_chunk(Completion *completion, size_t index)
{
    return write_choice(completion, index, "delta", json_object());
}

static json_t *write_whole(Completion *completion)
{
    json_t *choices = json_array();

    for (size_t index = 0; index < completion->exchange.prompts.count; index++) {
        json_t *message = json_pack("{ss sn}", "role", "assistant", "refusal");
        json_list_append(&choices, write_choice(completion, index, "message", message));
    }

    /* A chat has one prompt, so vLLM puts its logprobs here and not in each choice. */
    return completion_with_prompt_logprobs(
        completion, 0,
        completion_object(completion, "chat.completion", choices, completion_usage(completion)));
}

const Dialect chat_dialect = {
    .id_prefix = "chatcmpl",
    .chunk_kind = "chat.completion.chunk",
    .read_parameters = read_parameters,
    .read_prompts = inputs_from_messages,
    .write_opening = write_opening,
    .write_chunk = write_chunk,
    .write_whole = write_whole,
};
