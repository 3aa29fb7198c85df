/*
 * A request's `system` and `messages`, as a chat's messages. Blocks of one role that follow each
 * other make one message, whose content is a list of text parts. Each tool result is a message of
 * its own.
 */
#include "worker/http/anthropic/anthropic.h"

/* Claude Code starts its system prompt with such a block, whose hash differs in each request. */
#define ATTRIBUTION "x-anthropic-billing-header:"

typedef struct {
    json_t *messages;
    json_t *last;
    Buffer reasoning; /* Of the last message, which gets it when it is closed. */
} History;

static Status whole_if(bool is_whole)
{
    return is_whole ? success() : out_of_memory("a chat");
}

static Status close_message(History *history)
{
    Text reasoning = text_of_buffer(&history->reasoning);

    history->reasoning.size = 0;
    return whole_if(reasoning.size == 0 ||
                    json_object_set_new(history->last, "reasoning",
                                        json_stringn(reasoning.data, reasoning.size)) == 0);
}

static Status open_message(History *history, const char *role)
{
    TRY(close_message(history));
    history->last = json_pack("{ss s[]}", "role", role, "content");
    return whole_if(json_array_append_new(history->messages, history->last) == 0);
}

static Status continue_message(History *history, const char *role)
{
    return json_field_is(history->last, "role", role) ? success() : open_message(history, role);
}

/* Takes the part. */
static Status add_part(History *history, json_t *part)
{
    return whole_if(json_array_append_new(json_field(history->last, "content"), part) == 0);
}

static Status require_string(const json_t *block, const char *name)
{
    return json_is_string(json_field(block, name)) ? success()
                                                   : json_wrong_field(block, name, "a string");
}

typedef Status BlockReader(History *history, const char *role, json_t *block);

/* Reads the holder's `field`: a list of blocks, or a string that stands for a text block. */
static Status add_blocks(History *history, const char *role, const json_t *holder,
                         const char *field, BlockReader *read)
{
    json_t *content = json_field(holder, field);

    if (json_is_string(content)) {
        json_t *block = json_pack("{ss sO}", "type", "text", "text", content);
        Status status = block != NULL ? read(history, role, block) : out_of_memory("a chat");

        json_decref(block);
        return status;
    }
    if (!json_is_array(content)) {
        return json_wrong_field(holder, field, "a string or a list of blocks");
    }
    for (size_t index = 0; index < json_array_size(content); index++) {
        TRY(status_of_item(field, index, read(history, role, json_array_get(content, index))));
    }
    return success();
}

/* An empty text opens no turn for the assistant or the system, so an empty prefill is none. */
static Status add_text(History *history, const char *role, json_t *block)
{
    Text text = json_text(json_field(block, "text"));

    if (!json_field_is(block, "type", "text")) {
        return json_unsupported_field(block, "type", "content can only be text");
    }
    TRY(require_string(block, "text"));

    if ((text.size == 0 && name_in(role, "assistant system")) ||
        (name_in(role, "system") && text_starts_with(text, text_of(ATTRIBUTION)))) {
        return success();
    }
    TRY(continue_message(history, role));
    return add_part(history, json_incref(block));
}

static Status add_thinking(History *history, const json_t *block)
{
    Text text = json_text(json_field(block, "thinking"));

    TRY(require_string(block, "thinking"));
    if (text.size == 0) {
        return success();
    }
    TRY(continue_message(history, "assistant"));
    TRY(buffer_append(&history->reasoning, "\n", history->reasoning.size > 0));
    return buffer_append(&history->reasoning, text.data, text.size);
}

static Status add_call(History *history, const json_t *block)
{
    TRY(require_string(block, "id"));
    if (json_string_length(json_field(block, "name")) == 0) {
        return json_wrong_field(block, "name", "a tool's name");
    }
    if (!json_is_object(json_field(block, "input"))) {
        return json_wrong_field(block, "input", "an object");
    }
    TRY(continue_message(history, "assistant"));

    if (json_field(history->last, "tool_calls") == NULL) {
        json_object_set_new(history->last, "tool_calls", json_array());
    }
    json_t *call =
        json_pack("{sO ss s{sO sO}}", "id", json_field(block, "id"), "type", "function", "function",
                  "name", json_field(block, "name"), "arguments", json_field(block, "input"));
    return whole_if(json_array_append_new(json_field(history->last, "tool_calls"), call) == 0);
}

/* Templates have no field for a call that failed, so the result's first line says it. */
static Status add_result(History *history, const json_t *block)
{
    bool is_error = false;

    TRY(require_string(block, "tool_use_id"));
    TRY(json_get_bool(block, "is_error", &is_error));
    TRY(open_message(history, "tool"));
    TRY(whole_if(json_object_set(history->last, "tool_call_id", json_field(block, "tool_use_id")) ==
                 0));

    if (is_error) {
        TRY(add_part(history, json_pack("{ss ss}", "type", "text", "text", "Error:")));
    }
    return json_field(block, "content") != NULL
               ? add_blocks(history, "tool", block, "content", add_text)
               : success();
}

static Status add_user_block(History *history, const char *role, json_t *block)
{
    return json_field_is(block, "type", "tool_result") ? add_result(history, block)
                                                       : add_text(history, role, block);
}

static Status add_assistant_block(History *history, const char *role, json_t *block)
{
    if (json_field_is(block, "type", "redacted_thinking")) {
        return success(); /* It is a cipher from another server, which no template can use. */
    }
    if (json_field_is(block, "type", "thinking")) {
        return add_thinking(history, block);
    }
    return json_field_is(block, "type", "tool_use") ? add_call(history, block)
                                                    : add_text(history, role, block);
}

/* A system message may have no text, or be meant only for the turn that it is in. */
static bool is_shown(const json_t *message, bool is_in_last_turn)
{
    return json_field(message, "content") != NULL &&
           (is_in_last_turn || !json_field_is(message, "clear_at", "next_user_message"));
}

static Status add_message(History *history, const json_t *message, bool is_in_last_turn)
{
    const char *role = json_text(json_field(message, "role")).data;

    if (name_in(role, "system")) {
        return is_shown(message, is_in_last_turn)
                   ? add_blocks(history, role, message, "content", add_text)
                   : success();
    }
    if (!name_in(role, "user assistant")) {
        return json_wrong_field(message, "role", "user, assistant or system");
    }
    return add_blocks(history, role, message, "content",
                      name_in(role, "assistant") ? add_assistant_block : add_user_block);
}

/* The index of the user's last message, or 0 if there is none. */
static size_t find_last_turn(const json_t *messages)
{
    size_t last = 0;

    for (size_t index = 0; index < json_array_size(messages); index++) {
        last = json_field_is(json_array_get(messages, index), "role", "user") ? index : last;
    }
    return last;
}

static Status write_history(const json_t *body, History *history)
{
    const json_t *messages = json_field(body, "messages");
    size_t last_turn = find_last_turn(messages);

    if (json_field(body, "system") != NULL) {
        TRY(add_blocks(history, "system", body, "system", add_text));
    }
    if (json_array_size(messages) == 0) {
        return json_wrong_field(body, "messages", "a list of at least one");
    }
    for (size_t index = 0; index < json_array_size(messages); index++) {
        TRY(status_of_item(
            "messages", index,
            add_message(history, json_array_get(messages, index), index >= last_turn)));
    }
    return close_message(history);
}

Status anthropic_write_messages(json_t *body, json_t *messages)
{
    History history = {messages};
    Status status = write_history(body, &history);

    buffer_free(&history.reasoning);
    return status;
}
