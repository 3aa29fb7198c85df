#include "worker/text/chat/tool_place.h"

#include "worker/text/chat/wording.h"

/* Replaces `*old` and takes ownership of `value`, which is NULL if its allocation failed. */
static Status replace(json_t **old, json_t *value)
{
    json_decref(*old);
    *old = value;
    return value != NULL ? success() : out_of_memory("a chat");
}

static Status put_in_variable(const char *name, Chat *chat)
{
    json_t *variables = json_copy_or_empty(chat->variables);

    json_object_put(&variables, text_of(name), json_incref(chat->tools));
    return replace(&chat->variables, variables);
}

static Status put_in_system_message(Text tools, Chat *chat)
{
    json_t *first = json_array_get(chat->messages, 0);
    bool has_system = json_field_is(first, "role", "system");
    json_t *system = has_system
                         ? json_copy_or_empty(first)
                         : json_pack("{ss ss}", "role", "system", "content", DEFAULT_SYSTEM_PROMPT);
    json_t *messages = json_array();

    json_object_put(&system, text_of("tools"), json_stringn(tools.data, tools.size));
    json_list_append(&messages, system);
    for (size_t index = has_system; index < json_array_size(chat->messages); index++) {
        json_list_append(&messages, json_incref(json_array_get(chat->messages, index)));
    }
    return replace(&chat->messages, messages);
}

static Status list_in_system_message(Chat *chat)
{
    Writing tools = {0};
    Status status = wording_list_functions(chat, &tools);

    if (!failed(status)) {
        status = put_in_system_message(text_of_buffer(&tools.text), chat);
    }
    writing_free(&tools);
    return status;
}

Status tool_place_apply(ToolPlace place, Chat *chat)
{
    if (chat->tools == NULL) {
        return success();
    }

    switch (place) {
    case PLACE_XML_TOOLS:
        return put_in_variable("xml_tools", chat);
    case PLACE_AVAILABLE_TOOLS:
        return put_in_variable("available_tools", chat);
    case PLACE_SYSTEM_MESSAGE:
        return list_in_system_message(chat);
    case PLACE_NONE:
        json_decref(chat->tools);
        chat->tools = NULL;
        return success();
    default:
        return success();
    }
}
