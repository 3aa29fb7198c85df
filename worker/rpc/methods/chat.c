#include "worker/rpc/methods/chat.h"

#include "common/utf8.h"
#include "worker/rpc/methods/wire.h"

/* An empty string is left out. */
static Status set_string(json_t *object, const char *name, ProtobufCBinaryData bytes)
{
    Text text = text_from_wire(bytes);

    if (utf8_valid_prefix(text.data, text.size) < text.size) {
        return failure(STATUS_INVALID_ARGUMENT, "'%s' must be valid UTF-8", name);
    }
    return text.size == 0 ||
                   json_object_set_new(object, name, json_stringn(text.data, text.size)) == 0
               ? success()
               : out_of_memory("a chat");
}

/* Appends {"type": "function", "function": {}}, which stays the list's. NULL for no memory. */
static json_t *add_function(json_t *list)
{
    json_t *item = json_pack("{ss s{}}", "type", "function", "function");

    return json_array_append_new(list, item) == 0 ? item : NULL;
}

static Status add_call(const Wire__ToolCall *wire, json_t *calls)
{
    json_t *call = add_function(calls);
    if (call == NULL) {
        return out_of_memory("a chat");
    }

    TRY(set_string(call, "id", wire->id));
    TRY(set_string(json_field(call, "function"), "name", wire->name));
    return set_string(json_field(call, "function"), "arguments", wire->arguments_json);
}

static Status add_message(const Wire__ChatMessage *wire, size_t *room, Chat *chat)
{
    TRY(chat_add_message(chat, text_from_wire(wire->role), text_from_wire(wire->content)));
    json_t *message = json_array_get(chat->messages, json_array_size(chat->messages) - 1);

    TRY(set_string(message, "reasoning_content", wire->reasoning));
    TRY(set_string(message, "thinking", wire->reasoning));
    TRY(set_string(message, "tool_call_id", wire->tool_call_id));
    TRY(set_string(message, "name", wire->name));

    if (wire->n_tool_calls > 0 && json_object_set_new(message, "tool_calls", json_array()) != 0) {
        return out_of_memory("a chat");
    }
    for (size_t index = 0; index < wire->n_tool_calls; index++) {
        TRY(add_call(wire->tool_calls[index], json_field(message, "tool_calls")));
    }
    return chat_parse_calls(message, room, chat->long_numbers);
}

static Status add_tool(const Wire__Tool *wire, size_t *room, Chat *chat)
{
    json_t *function = json_field(add_function(chat->tools), "function");
    json_t *parameters = NULL;
    if (function == NULL) {
        return out_of_memory("a chat");
    }

    TRY(set_string(function, "name", wire->name));
    TRY(set_string(function, "description", wire->description));
    if (wire->parameters_json.len > 0) {
        TRY(status_of_field("parameters_json",
                            json_parse_embedded(text_from_wire(wire->parameters_json), room,
                                                chat->long_numbers, &parameters)));
    }

    bool is_whole =
        (parameters == NULL || json_object_set_new(function, "parameters", parameters) == 0) &&
        (!wire->strict || json_object_set_new(function, "strict", json_true()) == 0);
    return is_whole ? success() : out_of_memory("a chat");
}

static Status add_document(ProtobufCBinaryData wire, size_t *room, Chat *chat)
{
    json_t *document = NULL;

    TRY(json_parse_embedded(text_from_wire(wire), room, chat->long_numbers, &document));
    return json_array_append_new(chat->documents, document) == 0 ? success()
                                                                 : out_of_memory("a chat");
}

static Status add_lists(const Wire__Chat *wire, Chat *chat)
{
    size_t room = MAX_EMBEDDED_JSON;

    for (size_t index = 0; index < wire->n_messages; index++) {
        TRY(status_of_item("messages", index, add_message(wire->messages[index], &room, chat)));
    }

    chat->tools = wire->n_tools > 0 ? json_array() : NULL;
    for (size_t index = 0; index < wire->n_tools; index++) {
        TRY(status_of_item("tools", index, add_tool(wire->tools[index], &room, chat)));
    }

    chat->documents = wire->n_documents_json > 0 ? json_array() : NULL;
    for (size_t index = 0; index < wire->n_documents_json; index++) {
        TRY(status_of_item("documents_json", index,
                           add_document(wire->documents_json[index], &room, chat)));
    }
    return success();
}

Status chat_from_wire(const Wire__Chat *wire, Chat *chat)
{
    chat->omits_generation_prompt = wire->omit_generation_prompt;
    chat->continues_final_message = wire->continue_final_message;
    chat->parses_special_tokens = wire->parse_special_tokens;

    chat->long_numbers = json_object();
    if (chat->long_numbers == NULL) {
        return out_of_memory("a chat");
    }

    TRY(add_lists(wire, chat));
    if (wire->variables_json.len == 0) {
        return success();
    }
    if (wire->variables_json.len > MAX_CONFIG_SIZE) {
        return failure(STATUS_INVALID_ARGUMENT, "'variables_json' is over the limit of %zu MiB",
                       MAX_CONFIG_SIZE / MEBIBYTE);
    }

    Text text = text_from_wire(wire->variables_json);

    TRY(status_within("'variables_json'", json_check_values(text, &(size_t){0})));
    return status_within(
        "'variables_json'",
        json_parse_request(text, (JsonProgress){0}, chat->long_numbers, &chat->variables));
}

Status chat_shape_from_wire(const Wire__Chat *wire, AnswerShape *shape)
{
    _Static_assert((int)TOOLS_REQUIRED == (int)WIRE__CHAT__TOOL_CHOICE__TOOL_CHOICE_REQUIRED,
                   "ToolChoice has the proto's numbers");
    ToolChoice choice = (ToolChoice)wire->tool_choice;
    bool has_name = wire->tool_name.len > 0;

    if (choice > TOOLS_REQUIRED || (has_name && choice == TOOLS_NONE)) {
        return failure(STATUS_INVALID_ARGUMENT,
                       "'tool_choice' is unknown, or is TOOL_CHOICE_NONE beside a 'tool_name'");
    }
    shape->tools = (ToolUse){has_name ? TOOLS_REQUIRED : choice, text_from_wire(wire->tool_name),
                             wire->single_tool_call};
    shape->separates_reasoning = wire->separate_reasoning;

    for (size_t index = 0; index < wire->n_allowed_tools; index++) {
        TRY(tool_use_allow(&shape->tools, text_from_wire(wire->allowed_tools[index])));
    }
    return success();
}
