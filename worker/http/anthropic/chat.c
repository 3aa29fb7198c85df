/* A request for a message, as the body of a chat: its history, its tools and its thinking. */
#include "worker/http/anthropic/anthropic.h"
#include "worker/http/server/json_bodies.h"

#define THINKING_ON "enabled adaptive"
#define THINKING_OFF "disabled between_tools"

/* Anthropic's own tools, such as web_search_20250305, come with a type and without a schema. */
static bool is_hosted(const json_t *tool)
{
    return json_is_string(json_field(tool, "type")) && !json_field_is(tool, "type", "custom");
}

json_t *anthropic_ignored_tools(const json_t *body)
{
    return list_tool_types(body, is_hosted);
}

static Status add_tool(const json_t *tool, json_t *tools)
{
    if (is_hosted(tool)) {
        return success();
    }
    if (!json_is_object(json_field(tool, "input_schema"))) {
        return json_wrong_field(tool, "input_schema", "a JSON schema");
    }

    json_t *function =
        json_pack("{ss s{sO* sO* sO sO* sO*}}", "type", "function", "function", "name",
                  json_field(tool, "name"), "description", json_field(tool, "description"),
                  "parameters", json_field(tool, "input_schema"), "strict",
                  json_field(tool, "strict"), "input_examples", json_field(tool, "input_examples"));
    return json_array_append_new(tools, function) == 0 ? success() : out_of_memory("a chat");
}

static Status write_tools(const json_t *body, json_t *functions)
{
    const json_t *tools = json_field(body, "tools");

    if (tools != NULL && !json_is_array(tools)) {
        return json_wrong_field(body, "tools", "a list");
    }
    for (size_t index = 0; index < json_array_size(tools); index++) {
        TRY(status_of_item("tools", index, add_tool(json_array_get(tools, index), functions)));
    }
    return success();
}

static Status check_thinking(const json_t *thinking)
{
    const json_t *budget = json_field(thinking, "budget_tokens");

    if (!name_in(json_text(json_field(thinking, "type")).data, THINKING_ON " " THINKING_OFF)) {
        return json_wrong_field(thinking, "type", "enabled, adaptive or disabled");
    }
    return budget == NULL || json_as_index(budget, UINT32_MAX, &(size_t){0})
               ? success()
               : json_wrong_field(thinking, "budget_tokens", "a count of tokens");
}

/* As with Anthropic, a model thinks only if the request asks it to. */
static Status write_thinking(const json_t *body, json_t *chat)
{
    const json_t *thinking = json_field(body, "thinking");
    json_t *given = json_field(body, "chat_template_kwargs");

    TRY(thinking != NULL ? status_of_field("thinking", check_thinking(thinking)) : success());
    if (given != NULL && !json_is_object(given)) {
        return json_wrong_field(body, "chat_template_kwargs", "an object");
    }

    json_t *settings =
        !name_in(json_text(json_field(thinking, "type")).data, THINKING_ON)
            ? json_pack("{ss s{}}", "reasoning_effort", "none", "chat_template_kwargs")
            : json_pack("{sO* s{sb sO*}}", "reasoning_effort",
                        json_field(json_field(body, "output_config"), "effort"),
                        "chat_template_kwargs", "enable_thinking", true, "thinking_budget",
                        json_field(thinking, "budget_tokens"));
    bool is_whole =
        json_object_update_new(chat, settings) == 0 &&
        (given == NULL || json_object_update(json_field(chat, "chat_template_kwargs"), given) == 0);

    return is_whole ? success() : out_of_memory("a chat");
}

/* A final message of the assistant's is the start of the answer, unless calls have ended it. */
static Status mark_prefill(json_t *chat)
{
    const json_t *messages = json_field(chat, "messages");
    const json_t *last = json_array_get(messages, json_array_size(messages) - 1);
    bool is_prefill =
        json_field_is(last, "role", "assistant") && json_field(last, "tool_calls") == NULL;

    return json_object_set_new(chat, "continue_final_message", json_boolean(is_prefill)) == 0
               ? success()
               : out_of_memory("a chat");
}

Status anthropic_as_chat(json_t *body, json_t **chat)
{
    bool forbids_calls = json_field_is(json_field(body, "tool_choice"), "type", "none");

    *chat = json_pack("{s[] s[] ss* sO*}", "messages", "tools", "tool_choice",
                      forbids_calls ? "none" : NULL, "parse_special_tokens",
                      json_field(body, "parse_special_tokens"));
    if (*chat == NULL) {
        return out_of_memory("a chat");
    }

    TRY(anthropic_write_messages(body, json_field(*chat, "messages")));
    TRY(write_tools(body, json_field(*chat, "tools")));
    TRY(write_thinking(body, *chat));
    return mark_prefill(*chat);
}
