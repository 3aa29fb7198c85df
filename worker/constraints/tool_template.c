#include "worker/constraints/tool_template.h"

#include <string.h>

#define TOOL "probed_tool"
#define ARGUMENT "probed_argument"
#define ID "probe0001"

static json_t *make_tools(void)
{
    return json_pack("[{ss s{ss ss s{ss s{s{ss ss}} s[s]}}}]", "type", "function", "function",
                     "name", TOOL, "description", "A tool.", "parameters", "type", "object",
                     "properties", "query", "type", "string", "description", "A query.", "required",
                     "query");
}

static json_t *make_messages(bool has_call)
{
    json_t *messages = json_pack("[{ss ss}]", "role", "user", "content", "Hello.");

    if (has_call) {
        json_list_append(&messages,
                         json_pack("{ss ss s[{ss ss s{ss s{ss}}}]}", "role", "assistant", "content",
                                   "", "tool_calls", "id", ID, "type", "function", "function",
                                   "name", TOOL, "arguments", "query", ARGUMENT));
        json_list_append(&messages, json_pack("{ss ss ss ss}", "role", "tool", "tool_call_id", ID,
                                              "name", TOOL, "content", "Done."));
    }
    return messages;
}

/* `text` is left empty if the template raises. */
static Status render(const ChatFormat *format, const Chat *real, bool has_call, Buffer *text)
{
    Chat chat = {make_messages(has_call), real->variables, .tools = make_tools()};
    Status status = chat.messages != NULL && chat.tools != NULL ? chat_render(format, &chat, text)
                                                                : out_of_memory("a chat");

    json_decref(chat.messages);
    json_decref(chat.tools);
    if (failed(status)) {
        buffer_free(text);
    }
    return status.code == STATUS_RESOURCE_EXHAUSTED ? status : success();
}

static bool contains(const Buffer *text, const char *words)
{
    return memmem(text_of_buffer(text).data, text->size, words, strlen(words)) != NULL;
}

/* Some templates write a history's calls in no such way, but ask for the format in their prompt. */
static const CallFormat *recognize(const Buffer *prompt, const Buffer *history)
{
    const CallFormat *format = call_format_of_rendering(text_of_buffer(history), TOOL);

    return format != NULL ? format : call_format_of_rendering(text_of_buffer(prompt), TOOL);
}

Status tool_template_probe(const ChatFormat *format, const Chat *chat, ToolTemplate *found)
{
    Buffer prompt = {0};
    Buffer history = {0};
    Status status = render(format, chat, false, &prompt);

    if (!failed(status)) {
        status = render(format, chat, true, &history);
    }
    *found = (ToolTemplate){
        .ignores_tools = prompt.size > 0 && !contains(&prompt, TOOL),
        .drops_calls = history.size > 0 && !contains(&history, ARGUMENT),
        .format = recognize(&prompt, &history),
    };

    buffer_free(&prompt);
    buffer_free(&history);
    return status;
}
