/* A response's `instructions` and `input`, as a chat's `messages`. */
#include "worker/http/openai/responses.h"

typedef struct {
    json_t *messages;
    size_t room; /* For this and the next, see json_parse_embedded. */
    json_t *long_numbers;
} History;

static Status whole_if(bool is_whole)
{
    return is_whole ? success() : out_of_memory("a chat");
}

static Status join_parts(const json_t *parts, Buffer *joined)
{
    for (size_t index = 0; index < json_array_size(parts); index++) {
        const json_t *part = json_array_get(parts, index);
        const char *type = json_text(json_field(part, "type")).data;
        const char *field = name_in(type, "refusal") ? "refusal" : "text";
        Text text = json_text(json_field(part, field));

        if (!name_in(type, "input_text output_text reasoning_text text refusal")) {
            return json_unsupported_field(part, "type", "content can only be text");
        }
        if (!json_is_string(json_field(part, field))) {
            return json_wrong_field(part, field, "a string");
        }
        TRY(buffer_append(joined, "\n", index > 0));
        TRY(buffer_append(joined, text.data, text.size));
    }
    return success();
}

/* Sets the message's `name` to the item's `field`, which is a string or a list of parts. */
static Status copy_text(const json_t *item, const char *field, json_t *message, const char *name)
{
    json_t *content = json_field(item, field);
    Buffer joined = {0};

    if (json_is_string(content)) {
        return whole_if(json_object_set(message, name, content) == 0);
    }
    if (!json_is_array(content)) {
        return json_wrong_field(item, field, "a string or a list of parts");
    }

    Status status = join_parts(content, &joined);
    if (!failed(status)) {
        json_t *text = json_stringn(text_of_buffer(&joined).data, joined.size);
        status = whole_if(json_object_set_new(message, name, text) == 0);
    }
    buffer_free(&joined);
    return status;
}

/* It stays the history's. NULL for no memory. */
static json_t *add_message(History *history, const char *role)
{
    json_t *message = json_pack("{ss}", "role", role);

    return json_array_append_new(history->messages, message) == 0 ? message : NULL;
}

/* One turn's reasoning, text and calls are items of their own, and one message of a chat. */
static json_t *assistant_message(History *history, const char *lacking)
{
    json_t *last = json_array_get(history->messages, json_array_size(history->messages) - 1);
    bool goes_on = json_field_is(last, "role", "assistant") &&
                   (lacking == NULL || json_field(last, lacking) == NULL);

    return goes_on ? last : add_message(history, "assistant");
}

static Status add_text(History *history, const json_t *item)
{
    const char *role = json_text(json_field(item, "role")).data;

    if (!name_in(role, "user assistant system developer")) {
        return json_wrong_field(item, "role", "user, assistant, system or developer");
    }
    json_t *message = name_in(role, "assistant") ? assistant_message(history, "content")
                                                 : add_message(history, role);
    return copy_text(item, "content", message, "content");
}

static Status add_call(History *history, json_t *item)
{
    bool is_custom = json_field_is(item, "type", "custom_tool_call");

    if (!json_is_string(json_field(item, "name"))) {
        return json_wrong_field(item, "name", "a string");
    }
    if (is_custom && !json_is_string(json_field(item, "input"))) {
        return json_wrong_field(item, "input", "a string");
    }

    json_t *message = assistant_message(history, NULL);
    json_t *function = json_pack("{so sO*}", "name",
                                 responses_function_name(json_text(json_field(item, "namespace")),
                                                         json_text(json_field(item, "name"))),
                                 "arguments", json_field(item, "arguments"));

    if (is_custom) {
        json_object_put(&function, text_of("arguments"),
                        json_pack("{sO}", CUSTOM_INPUT, json_field(item, "input")));
    }
    json_t *call = json_pack("{sO* ss so}", "id", json_field(item, "call_id"), "type", "function",
                             "function", function);

    if (json_field(message, "tool_calls") == NULL) {
        json_object_set_new(message, "tool_calls", json_array());
    }
    TRY(whole_if(json_array_append_new(json_field(message, "tool_calls"), call) == 0));
    return chat_parse_call(call, &history->room, history->long_numbers);
}

static Status add_output(History *history, const json_t *item)
{
    json_t *message = add_message(history, "tool");

    if (!json_is_string(json_field(item, "call_id"))) {
        return json_wrong_field(item, "call_id", "a string");
    }
    TRY(whole_if(json_object_set(message, "tool_call_id", json_field(item, "call_id")) == 0));
    return copy_text(item, "output", message, "content");
}

/* Another server's reasoning may be only a summary or a cipher, which no template can use. */
static Status add_reasoning(History *history, const json_t *item)
{
    return json_is_unset(json_field(item, "content"))
               ? success()
               : copy_text(item, "content", add_message(history, "assistant"), "reasoning");
}

static Status add_item(History *history, json_t *item)
{
    const char *type = json_text(json_field(item, "type")).data;

    if (json_field(item, "type") == NULL || name_in(type, "message")) {
        return add_text(history, item);
    }
    if (name_in(type, "function_call custom_tool_call")) {
        return add_call(history, item);
    }
    if (name_in(type, "function_call_output custom_tool_call_output")) {
        return add_output(history, item);
    }
    if (name_in(type, "reasoning")) {
        return add_reasoning(history, item);
    }

    /*
     * Another server's search has no results in the history, only in the message after it.
     * Additional tools are already among the body's.
     */
    return name_in(type, "web_search_call additional_tools")
               ? success()
               : json_unsupported_field(item, "type",
                                        "use a message, a reasoning, or a call to a function or a "
                                        "custom tool, or its output");
}

static Status write_messages(json_t *body, History *history)
{
    json_t *input = json_field(body, "input");

    if (!json_is_unset(json_field(body, "instructions"))) {
        TRY(json_get_string(body, "instructions", &(const char *){NULL}));
        TRY(copy_text(body, "instructions", add_message(history, "system"), "content"));
    }
    if (json_is_string(input)) {
        return copy_text(body, "input", add_message(history, "user"), "content");
    }
    if (json_array_size(input) == 0) {
        return json_wrong_field(body, "input", "a string, or a list of at least one item");
    }

    for (size_t index = 0; index < json_array_size(input); index++) {
        TRY(status_of_item("input", index, add_item(history, json_array_get(input, index))));
    }
    return success();
}

Status responses_as_chat(json_t *body, json_t *long_numbers, json_t *chat)
{
    TRY(whole_if(json_object_update_new(chat, json_pack("{s[] s[]}", "messages", "tools")) == 0));
    TRY(write_messages(body,
                       &(History){json_field(chat, "messages"), MAX_EMBEDDED_JSON, long_numbers}));
    return responses_write_tools(body, json_field(chat, "tools"));
}
