/* A message and its content blocks. */
#include "worker/http/anthropic/anthropic.h"

static const Reply *reply_of(const Completion *completion)
{
    return exchange_reply(&completion->exchange, 0);
}

/* Anthropic's `input_tokens` are only those that the cache lacked. A write to it costs nothing. */
json_t *anthropic_usage(const Completion *completion, bool has_ended)
{
    const ChoiceState *choice = &completion->choices[0];
    size_t computed = completion->exchange.prompts.items[0].token_count - choice->cached_tokens;
    size_t generated = has_ended ? choice->token_count : 0;
    size_t thought = has_ended ? reply_of(completion)->reasoning_tokens : 0;

    return json_pack("{sI si sI sI s{sI}}", "input_tokens", (json_int_t)computed,
                     "cache_creation_input_tokens", 0, "cache_read_input_tokens",
                     (json_int_t)choice->cached_tokens, "output_tokens", (json_int_t)generated,
                     "output_tokens_details", "thinking_tokens", (json_int_t)thought);
}

static const char *stop_reason(const Completion *completion)
{
    const ChoiceState *choice = &completion->choices[0];

    if (choice->finish == FINISH_STOP && reply_of(completion)->call_count > 0) {
        return "tool_use";
    }
    if (choice->stop.size > 0) {
        return "stop_sequence";
    }
    if (choice->finish == FINISH_STOP) {
        return "end_turn";
    }
    return choice->token_count < completion->parameters.common.stop.max_tokens
               ? "model_context_window_exceeded"
               : "max_tokens";
}

json_t *anthropic_ending(const Completion *completion)
{
    const char *reason = stop_reason(completion);
    Text stop = completion->choices[0].stop;

    return json_pack("{ss so}", "stop_reason", reason, "stop_sequence",
                     name_in(reason, "stop_sequence") ? json_stringn(stop.data, stop.size)
                                                      : json_null());
}

/* Takes the other fields, and puts those that name the message before them. */
static json_t *write_message(const Completion *completion, json_t *fields)
{
    json_t *ignored = anthropic_ignored_tools(completion->body);
    json_t *message =
        json_pack("{ss ss ss ss ss}", "id", completion->id, "type", "message", "role", "assistant",
                  "model", completion_model(completion), "system_fingerprint",
                  exchange_fingerprint(&completion->exchange, 0).text);

    if (ignored == NULL || json_array_size(ignored) > 0) {
        json_object_put(&message, text_of("ignored_tools"), json_incref(ignored));
    }
    json_decref(ignored);
    return json_object_join(message, fields);
}

json_t *anthropic_empty_message(const Completion *completion)
{
    return write_message(completion,
                         json_pack("{s[] sn sn so}", "content", "stop_reason", "stop_sequence",
                                   "usage", anthropic_usage(completion, false)));
}

/* A call's block still lacks its `input`. */
static json_t *write_block(const Part *part, Text text, const char *signature)
{
    switch (part->kind) {
    case PART_REASONING:
        return json_pack("{ss ss% ss}", "type", "thinking", "thinking", text.data, text.size,
                         "signature", signature);
    case PART_CALL:
        return json_pack("{ss ss ss}", "type", "tool_use", "id", part->id, "name", part->name);
    default:
        return json_pack("{ss ss%}", "type", "text", "text", text.data, text.size);
    }
}

json_t *anthropic_empty_block(const Part *part)
{
    json_t *block = write_block(part, text_of(""), "");

    if (part->kind == PART_CALL) {
        json_object_put(&block, text_of("input"), json_object());
    }
    return block;
}

/*
 * A call's arguments go out as the model wrote them, so that numbers keep their digits. Those of a
 * call that was cut off are not JSON, and are left out.
 */
static Status append_block(const Completion *completion, size_t index, Buffer *body)
{
    const Reply *reply = reply_of(completion);
    const Part *part = reply_part(reply, index);
    bool is_hidden = part->kind == PART_REASONING && completion->parameters.hides_reasoning;
    Text text = is_hidden ? text_of("") : text_of_buffer(&part->text);
    json_t *block = write_block(part, text, anthropic_signature(completion));

    if (part->kind != PART_CALL) {
        return append_json(body, block);
    }
    if (index + 1 == reply_part_count(reply) && reply_is_within_call(reply)) {
        text = text_of("{}");
    }
    TRY(append_open_object(body, block, "input"));
    TRY(buffer_append(body, text.data, text.size));
    return buffer_append_string(body, "}");
}

Status anthropic_append_message(Completion *completion, Buffer *body)
{
    json_t *fields = anthropic_ending(completion);

    json_object_put(&fields, text_of("usage"), anthropic_usage(completion, true));
    TRY(append_open_object(body, write_message(completion, fields), "content"));

    TRY(buffer_append_string(body, "["));
    for (size_t index = 0; index < reply_part_count(reply_of(completion)); index++) {
        TRY(buffer_append(body, ",", index > 0));
        TRY(append_block(completion, index, body));
    }
    return buffer_append_string(body, "]}");
}
