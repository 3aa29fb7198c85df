/* /v1/chat/completions: messages come in, and the assistant's next one goes out. */
#include "worker/http/completion.h"
#include "worker/http/fields.h"
#include "worker/http/inputs.h"
#include "worker/http/openai/routed_experts.h"
#include "worker/http/shape.h"

#define APPLIED                                                                     \
    CHOICE_PARAMETERS CHAT_INPUTS "max_completion_tokens top_logprobs tool_choice " \
                                  "separate_reasoning include_reasoning"

/* The first is SGLang's field, and the second vLLM's. */
static Status read_reasoning(const json_t *body, Parameters *parameters)
{
    bool includes_reasoning = true;

    TRY(json_get_bool(body, "separate_reasoning", &parameters->shape.separates_reasoning));
    TRY(json_get_bool(body, "include_reasoning", &includes_reasoning));
    parameters->hides_reasoning = !includes_reasoning;
    parameters->shape.separates_reasoning |= !includes_reasoning;
    return success();
}

static Status read_parameters(json_t *body, Parameters *parameters)
{
    TRY(fields_refuse_others(body, APPLIED));
    TRY(parameters_read_experts(body, parameters));
    TRY(shape_read_tool_use(body, &parameters->shape.tools));
    TRY(read_reasoning(body, parameters));
    TRY(json_get_bool(body, "logprobs", &parameters->common.wants_logprobs));
    TRY(parameters_read_top_count(body, "top_logprobs", &parameters->common.top_count));

    if (parameters->common.top_count > 0 && !parameters->common.wants_logprobs) {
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
    json_t *logprobs = completion->parameters.common.wants_logprobs
                           ? logprobs_for_chat(&(Logprobs){0})
                           : json_null();

    return json_pack("{sI s{ss ss sn} so sn}", "index", (json_int_t)index, "delta", "role",
                     "assistant", "content", "", "refusal", "logprobs", logprobs, "finish_reason");
}

static json_t *string_of(Text text)
{
    return json_stringn(text.data, text.size);
}

/* In a stream, only a call's first piece has its id and its name. */
static json_t *write_call(const PartDelta *delta, bool streams)
{
    const Part *part = delta->part;

    return json_pack("{so* ss* ss* s{ss* so}}", "index",
                     streams ? json_integer((json_int_t)part->call_index) : NULL, "id",
                     delta->is_first ? part->id : NULL, "type", delta->is_first ? "function" : NULL,
                     "function", "name", delta->is_first ? part->name : NULL, "arguments",
                     string_of(delta->text));
}

/* vLLM has renamed `reasoning_content`, and clients know one name or the other. */
static void put_texts(const Parameters *parameters, const JoinedDeltas *joined, json_t **message)
{
    const Buffer *reasoning = &joined->texts[PART_REASONING];
    const Buffer *text = &joined->texts[PART_TEXT];

    if (text->data != NULL || !parameters->streams) {
        json_object_put(message, text_of("content"),
                        text->data != NULL ? string_of(text_of_buffer(text)) : json_null());
    }
    if (reasoning->data != NULL && !parameters->hides_reasoning) {
        json_object_put(message, text_of("reasoning"), string_of(text_of_buffer(reasoning)));
        json_object_put(message, text_of("reasoning_content"),
                        string_of(text_of_buffer(reasoning)));
    }
}

static void put_reply(const Parameters *parameters, Reply *reply, json_t **message)
{
    JoinedDeltas joined = {0};
    json_t *calls = json_array();
    bool has_calls = false;

    for (PartDelta delta; reply_take_delta(reply, &delta);) {
        if (delta.part->kind == PART_CALL) {
            json_list_append(&calls, write_call(&delta, parameters->streams));
            has_calls = true;
        } else if (failed(joined_deltas_add(&joined, &delta))) {
            json_decref(*message);
            *message = NULL;
        }
    }
    put_texts(parameters, &joined, message);
    joined_deltas_free(&joined);

    if (has_calls) {
        json_object_put(message, text_of("tool_calls"), json_incref(calls));
    }
    json_decref(calls);
}

/* Takes the message, and puts in it what the choice has not yet sent. */
static json_t *write_choice(Completion *completion, size_t index, const char *field,
                            json_t *message)
{
    ChoiceState *choice = &completion->choices[index];
    Logprobs logprobs = completion_logprobs(completion, index);
    Reply *reply = exchange_reply(&completion->exchange, index);

    if (reply != NULL) {
        put_reply(&completion->parameters, reply, &message);
    } else {
        json_object_put(&message, text_of("content"), string_of(text_of_buffer(&choice->text)));
    }
    json_t *object = json_pack(
        "{sI so so ss?}", "index", (json_int_t)index, field, message, "logprobs",
        completion->parameters.common.wants_logprobs ? logprobs_for_chat(&logprobs) : json_null(),
        "finish_reason", completion_finish_reason(completion, index));

    buffer_free(&choice->text);
    buffer_free(&choice->sampled);
    object = completion_with_experts(completion, index, object);
    return completion_with_token_ids(completion, index, object);
}

static json_t *write_chunk(Completion *completion, size_t index)
{
    return write_choice(completion, index, "delta", json_object());
}

static Status append_whole(Completion *completion, Buffer *body)
{
    json_t *choices = json_array();

    for (size_t index = 0; index < completion->exchange.prompts.count; index++) {
        json_t *message = json_pack("{ss sn}", "role", "assistant", "refusal");
        json_list_append(&choices, write_choice(completion, index, "message", message));
    }

    json_t *object =
        completion_object(completion, "chat.completion", choices, completion_usage(completion));
    object = completion_with_sglext(completion, object);

    /* A chat has one prompt, so vLLM puts its ids and logprobs here and not in each choice. */
    object = completion_with_prompt_ids(completion, 0, object);
    return append_json(body, completion_with_prompt_logprobs(completion, 0, object));
}

const Dialect chat_dialect = {
    .id_prefix = "chatcmpl-",
    .framing = &chunk_framing,
    .chunk_kind = "chat.completion.chunk",
    .read_parameters = read_parameters,
    .read_prompts = inputs_from_messages,
    .write_opening = write_opening,
    .write_chunk = write_chunk,
    .append_whole = append_whole,
};
